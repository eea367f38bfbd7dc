#include "properties/run/check.h"

#include <fmt/core.h>

#include "properties/draw/fitting.h"
#include "properties/draw/narrow.h"
#include "properties/explain/explain.h"
#include "properties/judge/tightest.h"
#include "properties/op/own_op.h"
#include "properties/run/hollow_run.h"
#include "properties/run/search.h"
#include "support/gpu_ledger.h"
#include "support/interrupt.h"

namespace kernvet {
namespace {

constexpr int kMostFailures = 24;  // A run stops after so many, even if they are one fault.

constexpr Index kCasesWithoutLaunch = 40;
constexpr const char* kLaunchedNothing =
    "it launched no kernel, so nothing ran on the emulated GPU";

// A function that launches nothing fails for some reason that is not its kernel's, such as a
// fallback or a missing device, so the run is NOT CHECKED. But a launcher that returns early on
// some shapes is at fault, so other cases are tried too. Returns whether the run ends this way.
bool ends_unlaunched(CheckResult& result, const Descriptor& failed, const Trial& trial,
                     Worker& worker, const CheckSettings& settings) {
  if (!worker.info().runs_ptx || trial.failure == Failure::damage || !result.findings.empty() ||
      has_launches(result.reach.counts) || has_launches(trial.account.counts))
    return false;
  const Schedule others(*result.op, settings.limits, settings.seed);
  for (Index i = 0; i < kCasesWithoutLaunch && trial.failure != Failure::crash; ++i) {
    const Trial other = execute(worker, others.at(i), settings.timeout);
    if (has_launches(other.account.counts)) return false;
    if (other.failure == Failure::hang || other.failure == Failure::crash) break;
  }
  result.reach.lacking =
      fmt::format("{}\non {}, {}", kLaunchedNothing, to_string(failed),
                  trial.problem.empty() ? "its results were also wrong" : trial.problem);
  return true;
}

// Shrinks and explains each failure that the search meets, and then steers the search round it.
class Hunt {
 public:
  Hunt(Worker& worker, const CheckSettings& settings, const Observer& observer, CheckResult& result)
      : worker_(worker),
        settings_(settings),
        observer_(observer),
        result_(result),
        steering_(settings.limits),
        search_(worker, settings, observer, steering_, result) {}

  void run() {
    Index first = settings_.shard.index;
    for (int failures = 1;; ++failures) {
      const std::optional<Drawn> failed = search_.next_failure(first);
      if (!failed ||
          ends_unlaunched(result_, failed->descriptor, failed->trial, worker_, settings_))
        break;
      investigate(*failed);
      if (worker_.is_spent()) return;
      if (!settings_.keep_going || !steer_round_last()) break;
      if (failures == kMostFailures) {
        result_.findings.back().steering += fmt::format("; it stopped after {} failures", failures);
        break;
      }
      first = failed->index + settings_.shard.count;
    }
    // A second fault can contradict the right cause of the first. Now that the cases of all the
    // faults are known and can be avoided, the findings without a cause are explained again.
    for (Index fault = 0; fault + 1 < std::ssize(result_.findings); ++fault) {
      Finding& finding = result_.findings[fault];
      if (finding.trial.failure == Failure::wrong_values && finding.cause_names().empty() &&
          remedy_for(finding) == nullptr && finding.time_left > Seconds(0)) {
        const Finding before = finding;
        explain_within(shrinking(limits_when_found_[fault], fault, finding.time_left), fault);
        if (finding.is_cut_short) finding = before;
      }
    }
  }

 private:
  ShrinkSettings shrinking(const Limits& limits, Index fault, Seconds budget) const {
    return {limits, settings_.timeout, budget, after(budget),
            [this, fault](const Descriptor& d) { return steering_.is_known(d, fault); }};
  }

  void explain_within(const ShrinkSettings& shrinking, Index fault) {
    Limits at_random = shrinking.limits;
    at_random.random_only = true;
    const Schedule others(*result_.op, at_random, settings_.seed);
    Finding& finding = result_.findings[fault];
    explain(
        finding, worker_, [&](Index i) { return others.at(finding.index + i); }, shrinking);
    finding.time_left = shrinking.time_left();
  }

  void investigate(const Drawn& failed) {
    const Index index = result_.cases(), fault = std::ssize(result_.findings);
    Finding& finding = result_.findings.emplace_back(Finding{.replay = {failed.descriptor},
                                                             .trial = failed.trial,
                                                             .index = index,
                                                             .first_case = failed.descriptor,
                                                             .first_trial = failed.trial});
    finding.replay.insert(finding.replay.begin(), failed.earlier.begin(), failed.earlier.end());
    if (observer_.failed) observer_.failed(result_);
    if (worker_.is_spent()) {
      finding.steering =
          "the run stopped, since this process can no longer use the device\n"
          "the command line's check starts new processes, and can shrink this case";
      return;
    }
    const ShrinkSettings budgeted = shrinking(steering_.limits(), fault, settings_.shrink_budget);
    minimize(
        finding, worker_, failed.call, [&](Index i) { return search_.call(failed, i); }, budgeted);
    explain_within(budgeted, fault);
  }

  // The last finding is dropped if it is an earlier fault again.
  bool steer_round_last() {
    Finding& finding = result_.findings.back();
    const Index last = std::ssize(result_.findings) - 1;
    const std::vector<Feature> features = features_of(
        finding, worker_, shrinking(steering_.limits(), last, settings_.shrink_budget / 2));
    signatures_.push_back(signature_of(finding, features));
    limits_when_found_.push_back(steering_.limits());
    const auto is_same_as = [&](Index fault) {
      const Finding& earlier = result_.findings[fault];
      const bool looks_alike = signatures_[fault] == signatures_[last];
      if (remedy_for(finding) != nullptr || remedy_for(earlier) != nullptr) return false;
      if (finding.cause_names().empty() || earlier.cause_names().empty()) return looks_alike;
      const Cause &now = finding.diagnosis->causes[0], &before = earlier.diagnosis->causes[0];
      return now.name == before.name &&
             (looks_alike || now.statistical || now.explanation == before.explanation);
    };
    Index fault = 0;
    while (fault < last && !is_same_as(fault)) ++fault;
    const bool goes_on = steering_.steer_round(finding, features, fault);
    if (fault < last) {
      result_.findings[fault].steering += "\n" + finding.steering;
      result_.findings.pop_back();
      signatures_.pop_back();
      limits_when_found_.pop_back();
    }
    return goes_on;
  }

  Worker& worker_;
  const CheckSettings& settings_;
  const Observer& observer_;
  CheckResult& result_;
  Steering steering_;
  Search search_;
  std::vector<std::string> signatures_;  // these two by finding
  std::vector<Limits> limits_when_found_;
};

CheckResult empty_result(const Worker& worker, const Op& op) {
  return {.op = &op, .reach = {.unused = worker.info().support_for(op).unused}};
}

void finish(CheckResult& result, const Worker& worker, Clock::time_point start) {
  result.skip_reasons.erase(result.reach.lacking);
  if (worker.info().runs_ptx && result.ok() && !has_launches(result.reach.counts) &&
      result.reach.largest_launched.empty())
    result.reach.lacking = kLaunchedNothing;
  if (result.ok() && has_launches(result.reach.counts) &&
      result.reach.counts["global_sectors"] == 0)
    result.reach.lacking = "its kernels touched no memory, so its results came from elsewhere";
  if (result.ok() && !result.is_replay && result.untried_variants > 0) {
    result.reach.lacking = fmt::format(
        "the launcher remembers its tuning, so {} autotuning configurations never ran\n"
        "run more cases, or let it ask the autotuner in each call",
        result.untried_variants);
  }
  result.seconds = Seconds(Clock::now() - start).count();
  if (result.undecided > 0) {
    result.reach.notes.push_back(
        fmt::format("{} of {} elements hung on a tie or a threshold, where either side passes",
                    result.undecided, result.elements));
  }
  if (result.ok() && !result.passing_precisions.empty())
    result.reach.notes.push_back(describe_tightest(result.passing_precisions));
}

}  // namespace

void CheckResult::count(const Descriptor& descriptor, const Trial& trial) {
  if (trial.skipped) {
    ++skipped;
    ++skip_reasons[trial.refused ? "too large to run here" : *trial.skipped];
    if (trial.refused) refused.push_back(to_string(descriptor) + ": " + *trial.skipped);
    return;
  }
  reach.add(descriptor, trial);
  if (trial.is_hollow) {
    passed += is_replay ? 1 : 0;  // so that a replay can show that a fault is mended
    return;
  }
  untried_variants = trial.account.untried_variants;
  if (weakness.empty()) weakness = trial.verdict.weakness();
  ++passed;
  if (as_own(*descriptor.op) != nullptr)
    keep_passing_precisions(trial.result, trial.sampling, passing_precisions);
  add_pairs(descriptor, pairs);
  weak += trial.verdict.weak() ? 1 : 0;
  telling += trial.verdict.telling() ? 1 : 0;
  for (const OutputVerdict& output : trial.verdict.outputs) {
    nonzero_outputs += output.zero ? 0 : 1;
    weak_outputs += output.weak ? 1 : 0;
    elements += output.elements;
    undecided += output.undecided;
    if (output.ratio > worst_ratio) {
      worst_ratio = output.ratio;
      worst_output = output.name;
      worst_case = to_string(descriptor);
    }
  }
}

Index default_cases(const Op& op, const Limits& limits) {
  constexpr Index kFewCases = 40;
  const Schedule schedule(op, limits, 0);
  // A model's weight alone can make every case take a second.
  return limits.brief && work_of(schedule.at(0)) > kRealWork ? kFewCases : schedule.round();
}

CheckResult check(Worker& worker, const Op& op, const CheckSettings& given,
                  const Observer& observer) {
  CheckSettings settings = given;
  settings.limits = narrowed(given.limits, op, worker.info());
  const Clock::time_point start = Clock::now();
  CheckResult result = empty_result(worker, op);
  worker.forget_results();
  try {
    Hunt(worker, settings, observer, result).run();
    if (settings.has_hollow_cases && worker.info().skims && has_launches(result.reach.counts))
      run_hollow_cases(worker, settings, observer, result);
  } catch (const Interrupted&) {
    result.interrupted = true;
  }
  finish(result, worker, start);
  return result;
}

CheckResult check_replay(Worker& worker, const Replay& replay, const CheckSettings& settings,
                         const Observer& observer) {
  const Clock::time_point start = Clock::now();
  CheckResult result = empty_result(worker, *replay.back().op);
  result.is_replay = true;
  OutputLedger ledger;
  Replay done;
  for (const Descriptor& descriptor : replay) {
    done.push_back(descriptor);
    Trial trial = execute(worker, descriptor, settings.timeout);
    ledger.enter(descriptor, trial);
    examine(trial);
    if (!trial.lacking.empty()) result.reach.lacking = trial.lacking;
    if (!trial.failed()) result.count(descriptor, trial);
    if (observer.judged) observer.judged(descriptor, trial, result);
    if (trial.failed()) {
      CheckSettings drawing = settings;
      drawing.limits = narrowed(settings.limits, *result.op, worker.info());
      if (ends_unlaunched(result, descriptor, trial, worker, drawing)) break;
      result.findings.push_back({.replay = done,
                                 .trial = trial,
                                 .index = std::ssize(done) - 1,
                                 .first_case = descriptor,
                                 .first_trial = trial});
      if (observer.failed) observer.failed(result);
      if (!trial.is_hollow) explain_alone(result.findings[0], settings.shrink_budget);
      break;
    }
  }
  finish(result, worker, start);
  return result;
}

}  // namespace kernvet
