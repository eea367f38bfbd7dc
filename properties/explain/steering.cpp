#include "properties/explain/steering.h"

#include <fmt/core.h>

#include <algorithm>

#include "support/error.h"

namespace kernvet {
namespace {

// Lists the outputs that are wrong or missing, unless no other output would be left to judge.
std::vector<std::string> outputs_to_give_up(const Finding& finding) {
  const Trial& trial = finding.trial;
  if (trial.failure == Failure::missing_output)
    return {trial.withheld.begin(), trial.withheld.end()};
  if (trial.failure != Failure::wrong_values) return {};
  std::vector<std::string> wrong;
  for (const OutputVerdict& output : trial.verdict.outputs) {
    if (!output.ok()) wrong.push_back(output.name);
  }
  const bool are_others =
      wrong.size() <
          std::max(trial.verdict.outputs.size(), finding.first_trial.verdict.outputs.size()) &&
      (wrong.size() < trial.verdict.outputs.size() ||
       std::ranges::any_of(finding.first_trial.verdict.outputs, &OutputVerdict::ok));
  return are_others ? wrong : std::vector<std::string>();
}

}  // namespace

bool Steering::Region::holds(const Descriptor& descriptor) const {
  return std::all_of(features.begin(), features.end(),
                     [&](const Feature& each) { return each.is_in(descriptor); });
}

bool Steering::is_known(const Descriptor& descriptor, Index except_fault) const {
  return std::any_of(regions_.begin(), regions_.end(), [&](const Region& region) {
    return region.fault != except_fault && region.holds(descriptor);
  });
}

std::optional<Descriptor> Steering::at(const Schedule& schedule, Index index, Index attempt) const {
  constexpr Index kMostRedraws = 12;
  Limits limits = limits_;
  for (Index redraw = 0; redraw < kMostRedraws; ++redraw) {
    try {
      Descriptor descriptor = schedule.at(index, attempt, limits);
      const auto met = std::find_if(regions_.begin(), regions_.end(),
                                    [&](const Region& region) { return region.holds(descriptor); });
      if (met == regions_.end()) return descriptor;
      // The feature that is left out changes from case to case, so each is still checked without
      // the others.
      std::vector<const Feature*> choices;
      for (const Feature& each : met->features) {
        if (!each.is_common) choices.push_back(&each);
      }
      for (const Feature& each : met->features) {
        if (choices.empty() || redraw >= kMostRedraws / 2) choices.push_back(&each);
      }
      if (!choices[(index + redraw) % std::ssize(choices)]->rule_out(limits)) limits = limits_;
    } catch (const InvalidInput&) {  // the sizes that are left cannot agree
      limits = limits_;
    }
  }
  return std::nullopt;
}

bool Steering::steer_round(Finding& finding, const std::vector<Feature>& features, Index fault) {
  if (!finding.repeats() ||
      (finding.replay.size() > 1 && finding.trial.failure != Failure::missing_output)) {
    finding.steering = "the run stopped here, since this fault could show in any later case";
    return false;
  }
  if (const Remedy* remedy = remedy_for(finding)) {
    limits_.pinned[remedy->option] = {remedy->value};
    finding.steering = fmt::format("the run went on with {}={}", remedy->option, remedy->value);
    return true;
  }
  const bool leaves_room =
      std::ranges::any_of(features, [](const Feature& each) { return !each.is_common; });
  const std::vector<std::string> outputs = outputs_to_give_up(finding);
  if (!outputs.empty() && (!leaves_room || finding.trial.failure == Failure::missing_output)) {
    limits_.unjudged.insert(limits_.unjudged.end(), outputs.begin(), outputs.end());
    finding.steering = "the run went on without judging " + join({outputs.begin(), outputs.end()});
    return true;
  }
  if (features.empty()) {
    finding.steering = "the run stopped here, since no way round this fault was found";
    return false;
  }
  regions_.push_back({fault, features});
  Names texts;
  for (const Feature& each : features) texts.push_back(each.text);
  finding.steering = "the run went on without the cases that have " + join(texts, " and ");
  return true;
}

const Remedy* remedy_for(const Finding& finding) {
  if (!finding.diagnosis || finding.diagnosis->remedies.empty()) return nullptr;
  const Remedy& first = finding.diagnosis->remedies[0];
  // If a known mistake is the cause, a wider allowance would hide it only in this case, so it is no
  // remedy.
  return finding.diagnosis->causes.empty() || first.option != "precision" ? &first : nullptr;
}

std::string signature_of(const Finding& finding, const std::vector<Feature>& features) {
  std::string signature(finding.kind() == "non_finite" ? "value" : finding.kind());
  if (const std::string frame = last_frame_of(finding.trial); !frame.empty())
    return signature + frame;
  if (const OutputVerdict* wrong = finding.trial.verdict.first_failure())
    signature += " in " + wrong->name;
  // The length at which a fault shows varies with the type and the values, so a length counts only
  // if the fault has no other feature.
  std::string lengths, others;
  for (const Feature& each : features) {
    if (!each.sort.empty()) (each.sort.ends_with(" long") ? lengths : others) += ", " + each.sort;
  }
  signature += others.empty() ? lengths : others;
  return signature;
}

}  // namespace kernvet
