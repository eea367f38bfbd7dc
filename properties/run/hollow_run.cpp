#include "properties/run/hollow_run.h"

#include <algorithm>
#include <cmath>

#include "properties/draw/fitting.h"
#include "properties/draw/hollow.h"
#include "properties/draw/recipe.h"
#include "properties/explain/explain.h"
#include "properties/op/own_op.h"
#include "support/gpu_ledger.h"

namespace kernvet {
namespace {

using RunCase = std::function<Trial(const Descriptor&)>;

// About how many instructions a case has, from how they grow between two fractions of it. Infinite
// if those do not tell.
double extrapolated_instructions(const Descriptor& hollow, const RunCase& run,
                                 const CheckSettings& settings) {
  constexpr Index kDivisors[] = {256, 128}, kAll = Index{1} << 40;
  // Some work does not grow with the case, such as the start of a reference in Python.
  const double fixed = work_of(fraction_of_case(hollow, kAll, settings.limits, settings.seed));
  const double whole = work_of(hollow) - fixed;
  double work[2], instructions[2];
  for (int i = 0; i < 2; ++i) {
    const Descriptor fraction =
        fraction_of_case(hollow, kDivisors[i], settings.limits, settings.seed);
    work[i] = work_of(fraction) - fixed;
    if (work[i] <= 0 || work[i] > whole / 16) return HUGE_VAL;
    Trial trial = run(fraction);
    instructions[i] = static_cast<double>(trial.account.counts["instructions"]);
    if (trial.failed() || instructions[i] == 0) return HUGE_VAL;
  }
  if (work[1] <= work[0]) return HUGE_VAL;
  const double power = std::log(instructions[1] / instructions[0]) / std::log(work[1] / work[0]);
  return instructions[1] * std::pow(whole / work[1], std::max(1.0, power));
}

// Whether the emulator could run the whole of a hollow case in a few seconds. What it ran of the
// case gives a bound, which is too high for a persistent kernel, or for several launches.
bool is_cheap(const Descriptor& hollow, std::map<std::string, Index> counts, const RunCase& run,
              const CheckSettings& settings) {
  constexpr double kMostInstructions = 6e7, kFewestBlocksRun = 10;
  // Measuring an allowance takes far longer than deriving a built-in op's.
  const double most_work = as_own(*hollow.op) != nullptr ? 10 * kSmallWork : kSmallWork;
  if (!has_launches(counts) || work_of(hollow) > most_work) return false;
  const auto instructions = static_cast<double>(counts["instructions"]);
  const auto left_out = static_cast<double>(counts[kUnfinishedBlocks]);
  const bool may_be_cut_short = left_out > 0 && instructions > kMostInstructions / 100;
  return (!may_be_cut_short && instructions * left_out / kFewestBlocksRun <= kMostInstructions) ||
         extrapolated_instructions(hollow, run, settings) <= kMostInstructions;
}

// One term that is missing from a long sum shows only if it is large, so an op of the user's own
// also gets such values, where they take little time.
void run_with_values(Descriptor descriptor, const RunCase& run, const Limits& limits) {
  constexpr Index kFewInstructions = 10'000'000;
  descriptor.set("values", "normal");
  Trial trial = run(descriptor);
  const OwnOp* own = as_own(*descriptor.op);
  if (trial.failed() || own == nullptr || own->for_long_sums.empty() ||
      trial.account.counts["instructions"] > kFewInstructions)
    return;
  change(own->for_long_sums, limits, descriptor);
  run(descriptor);
}

}  // namespace

void run_hollow_cases(Worker& worker, const CheckSettings& settings, const Observer& observer,
                      CheckResult& result) {
  const auto run = [&](const Descriptor& descriptor) {
    Trial trial = execute(worker, descriptor, settings.timeout);
    examine(trial);
    if (!trial.lacking.empty()) result.reach.lacking = trial.lacking;
    if (trial.failed()) {
      result.findings.push_back({.replay = {descriptor},
                                 .trial = trial,
                                 .index = result.cases(),
                                 .first_case = descriptor,
                                 .first_trial = trial});
      if (observer.failed) observer.failed(result);
      if (!trial.is_hollow) explain_alone(result.findings.back(), settings.shrink_budget);
    } else if (!trial.skipped) {
      result.count(descriptor, trial);
    } else if (const std::string note = "some real sizes were not reached: " + *trial.skipped;
               std::ranges::count(result.reach.notes, note) == 0) {
      result.reach.notes.push_back(note);
    }
    return trial;
  };
  for (const Descriptor& descriptor : hollow_cases(*result.op, settings.limits, settings.seed)) {
    if (!result.ok()) return;
    try {
      const Trial trial = run(descriptor);
      if (trial.failed() || trial.skipped ||
          !is_cheap(descriptor, trial.account.counts, run, settings))
        continue;
    } catch (const InvalidInput&) {  // the op does not take such sizes
      continue;
    }
    run_with_values(descriptor, run, settings.limits);
  }
}

}  // namespace kernvet
