#include "properties/search/explain.h"

#include <fmt/core.h>

#include <algorithm>

#include "support/error.h"

namespace kernvet {
namespace {

constexpr std::size_t kMostNeighbours = 6;
constexpr int kMostWitnesses = 6;
constexpr Index kMostExtraCases = 120;

struct Neighbour {
  std::string change;
  Descriptor descriptor;
};

// One step simpler in one respect: strides and options first, since they say the most.
std::vector<Neighbour> neighbours_of(const Descriptor& d, const Limits& limits) {
  std::vector<Neighbour> neighbours;
  for (const auto& [tensor, layout] : d.strides) {
    neighbours.push_back({"with a dense " + tensor, d});
    neighbours.back().descriptor.strides.erase(tensor);
  }
  for (Options Descriptor::*group : {&Descriptor::options, &Descriptor::fields}) {
    for (const std::string_view name : (d.*group).names()) {
      const OptionSpec& spec = (d.*group).spec(name);
      if ((d.*group).is_default(name) || limits.pins(spec) ||
          spec.use == OptionSpec::Use::sampling || contains({"data", "backward", "relation"}, name))
        continue;
      Descriptor changed = d;
      const auto* size = std::get_if<Index>(&(d.*group).value(name));
      if (size != nullptr && *size > 1) {
        (changed.*group).set(name, *size - 1);
      } else {
        (changed.*group).reset(name);
      }
      const std::string value = (changed.*group).text(name);
      const bool switched_off = contains({"", "false", "null", "none", "-1,-1"}, value);
      neighbours.push_back(
          {switched_off ? fmt::format("without {}", name) : fmt::format("with {}={}", name, value),
           changed});
    }
  }
  return neighbours;
}

Trial tried(Worker& worker, const Descriptor& descriptor, Seconds timeout) {
  Trial trial = execute(worker, descriptor, timeout);
  examine(trial);
  return trial;
}

void find_passing_neighbours(Finding& finding, Worker& worker, const ShrinkSettings& settings) {
  if (finding.replay.size() > 1 || finding.trial.failure == Failure::hang) return;
  const Clock::time_point deadline = after(settings.budget / 3);
  for (const Neighbour& neighbour : neighbours_of(finding.replay.back(), settings.limits)) {
    if (finding.passes.size() == kMostNeighbours || Clock::now() >= deadline) return;
    try {
      const Trial trial = tried(worker, neighbour.descriptor, settings.timeout);
      if (!trial.failed() && !trial.skipped) finding.passes.push_back(neighbour.change);
    } catch (const InvalidInput&) {  // the change made the sizes disagree
    }
  }
}

// An exact mistake must fit every witness. A statistical one needs only one that is large enough.
void weigh(const Trial& witness, std::vector<Cause>& causes) {
  const Diagnosis diagnosis = diagnose(witness.result, witness.sampling);
  const std::vector<Cause>& own = diagnosis.causes;
  std::erase_if(causes, [&](const Cause& cause) {
    return !cause.statistical && std::ranges::count(own, cause.name, &Cause::name) == 0 &&
           std::ranges::count(diagnosis.undecided, cause.name) == 0;
  });
  if (causes.empty() && !own.empty() && own[0].statistical) causes = own;
}

}  // namespace

void explain(Finding& finding, const Trial& first, Worker& worker,
             const std::function<Descriptor(Index)>& others, const ShrinkSettings& settings) {
  if (settings.budget <= Seconds(0)) return;
  if (finding.repeats) find_passing_neighbours(finding, worker, settings);
  if (finding.trial.failure != Failure::wrong_values) return;
  std::vector<Cause>& causes =
      finding.diagnosis.emplace(diagnose(finding.trial.result, finding.trial.sampling)).causes;
  weigh(first, causes);
  if (finding.replay.size() > 1) return;
  const Clock::time_point deadline = after(settings.budget / 3);
  int witnesses = 0;
  for (Index i = 1; i <= kMostExtraCases && witnesses < kMostWitnesses && Clock::now() < deadline;
       ++i) {
    if (causes.size() == 1 && (causes[0].statistical || witnesses > 0)) return;
    const Trial witness = tried(worker, others(i), settings.timeout);
    // A kernel with two faults fails in two ways; only the same output speaks of this one.
    if (witness.failure != Failure::wrong_values ||
        witness.verdict.first_failure()->name != finding.trial.verdict.first_failure()->name) {
      continue;
    }
    weigh(witness, causes);
    ++witnesses;
  }
}

}  // namespace kernvet
