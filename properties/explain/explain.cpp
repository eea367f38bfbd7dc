#include "properties/explain/explain.h"

#include <fmt/core.h>

#include "properties/diagnosis/examination.h"
#include "properties/draw/simplify.h"
#include "properties/explain/causes.h"
#include "properties/op/case.h"
#include "support/interrupt.h"

namespace kernvet {
namespace {

constexpr std::size_t kMostNeighbours = 6;

struct Neighbour {
  std::string change;
  Descriptor descriptor;
};

// Lists the cases that are simpler in one respect. Strides and options come first, since they say
// the most about a fault.
std::vector<Neighbour> neighbours_of(const Descriptor& d, const Limits& limits) {
  std::vector<Neighbour> neighbours;
  for (const auto& [tensor, layout] : d.strides) {
    neighbours.push_back({"with a dense " + tensor, d});
    neighbours.back().descriptor.strides.erase(tensor);
  }
  for (Options Descriptor::*group : {&Descriptor::options, &Descriptor::fields}) {
    for (const std::string_view name : (d.*group).names()) {
      const OptionSpec& spec = (d.*group).spec(name);
      if ((d.*group).is_default(name) || spec.use == OptionSpec::Use::sampling ||
          contains({"data", "backward", "relation"}, name))
        continue;
      const auto* size = std::get_if<Index>(&d.value(name));
      Descriptor changed = d;
      const auto simplify = [&](Descriptor& own) {
        set_with_ties(own, limits, name, size != nullptr && *size > 1 ? *size - 1 : spec.fallback);
      };
      if (!apply_within(limits, simplify, changed)) continue;
      const std::string value = (changed.*group).text(name);
      const bool switched_off = contains({"", "false", "null", "none", "-1,-1"}, value);
      neighbours.push_back(
          {switched_off ? fmt::format("without {}", name) : fmt::format("with {}={}", name, value),
           changed});
    }
  }
  return neighbours;
}

void find_passing_neighbours(Finding& finding, Worker& worker, const ShrinkSettings& settings) {
  if (finding.replay.size() > 1 || finding.trial.failure == Failure::hang) return;
  const Clock::time_point deadline = settings.after_share(0.25);
  for (const Neighbour& neighbour : neighbours_of(finding.replay.back(), settings.limits)) {
    if (finding.passes.size() == kMostNeighbours || Clock::now() >= deadline) return;
    const Trial trial = tried(worker, neighbour.descriptor, settings);
    if (!trial.failed() && !trial.skipped) finding.passes.push_back(neighbour.change);
  }
}

// Some conventions, such as finite_input, change the inputs, so trying one as a remedy takes
// another call of the kernel. If that call fails too, it is returned: it shows the fault without
// NaN or overflow.
std::optional<Trial> try_other_inputs(Finding& finding, Worker& worker,
                                      const ShrinkSettings& settings) {
  const Descriptor& shrunk = finding.replay.back();
  const auto& suit = shrunk.op->suit_conventions;
  for (const Remedy& remedy :
       suit ? possible_remedies(finding.trial.result.inputs_only()) : std::vector<Remedy>()) {
    Case inputs = finding.trial.result.inputs_only();
    inputs.options.set(remedy.option, remedy.value);
    if (suit(inputs) != remedy.word) continue;
    Descriptor declared = shrunk;
    declared.set(remedy.option, remedy.value);
    Trial trial = tried(worker, declared, settings);
    if (trial.failure == Failure::wrong_values) return trial;
    std::vector<Remedy>& remedies = finding.diagnosis->remedies;
    if (!trial.failed() && !trial.skipped) remedies.insert(remedies.begin(), remedy);
  }
  return std::nullopt;
}

}  // namespace

// The stages that cost least for what they say come first.
void explain(Finding& finding, Worker& worker, const OtherCases& others,
             const ShrinkSettings& settings) try {
  if (settings.budget <= Seconds(0)) return;
  finding.passes.clear();
  finding.is_cut_short = true;
  Diagnosis& diagnosis = finding.diagnosis.emplace();
  const bool has_wrong_values = finding.trial.failure == Failure::wrong_values;
  std::optional<Examination> shrunk;
  if (has_wrong_values) {
    shrunk.emplace(finding.trial.result, finding.trial.sampling, settings.deadline);
    diagnosis = shrunk->first_impression();
    if (diagnosis.appearance.empty() && diagnosis.apparent_precision.empty() &&
        shrunk->failure()->elements < 100 && finding.shrink_steps > 0) {
      // The smallest case may be too small for a pattern.
      const Examination first(finding.first_trial.result, finding.first_trial.sampling,
                              settings.deadline);
      if (first.failure() != nullptr && first.failure()->name == shrunk->failure()->name) {
        const Diagnosis of_first = first.first_impression();
        diagnosis.appearance = of_first.appearance;
        diagnosis.apparent_precision = of_first.apparent_precision;
      }
    }
  }
  if (finding.repeats()) find_passing_neighbours(finding, worker, settings);
  if (shrunk)
    diagnosis.remedies = remedies_by_witnesses(finding, *shrunk, worker, others, settings);
  if (finding.repeats() && finding.trial.failure != Failure::hang) {
    const std::optional<Trial> plainer =
        finding.replay.size() == 1 ? try_other_inputs(finding, worker, settings) : std::nullopt;
    if (plainer) diagnosis.remedies.clear();  // they would only excuse the NaN or the overflow
    if (const auto cause = cause_by_experiment(finding, worker, others, settings)) {
      diagnosis.causes = {*cause};
      diagnosis.has_tried_mistakes = true;
    } else if (has_wrong_values && finding.replay.size() == 1) {
      add_cause_by_witnesses(finding, plainer, worker, others, settings);
    }
  }
  finding.is_cut_short = false;
  if (!has_wrong_values && diagnosis.causes.empty() && diagnosis.remedies.empty())
    finding.diagnosis.reset();
} catch (const OutOfTime&) {
  finding.is_cut_short = true;
}

void explain_alone(Finding& finding, Seconds budget) {
  const Clock::time_point deadline = after(budget);
  if (finding.trial.failure == Failure::wrong_values) {
    finding.diagnosis = diagnose(finding.trial.result, finding.trial.sampling, deadline);
    finding.is_cut_short = !finding.diagnosis->has_tried_mistakes;
  }
  finding.time_left = deadline - Clock::now();
}

}  // namespace kernvet
