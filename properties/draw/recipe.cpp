#include "properties/draw/recipe.h"

#include <algorithm>
#include <optional>

namespace kernvet {
namespace {

Names choices_in(std::string_view assignment) {
  const Names choices = split(assignment.substr(assignment.find('=') + 1), "|");
  return choices.empty() ? Names{""} : choices;
}

std::string chosen_from(std::string_view assignment, const Stream& random) {
  const Names choices = choices_in(assignment);
  const std::string_view choice = choices[random.below(0, std::ssize(choices))];
  const std::optional<Range> range = range_in(choice);
  if (!range || range->first == range->last) return std::string(choice);
  const Index count = (range->last - range->first) / range->step + 1;
  return std::to_string(range->first + range->step * random.below(1, count));
}

std::optional<std::string> nearest(const std::string& wanted, const Pin& allowed, bool is_size) {
  if (std::ranges::count(allowed, wanted) > 0) return wanted;
  const std::optional<Range> size = is_size ? range_in(wanted) : std::nullopt;
  const std::optional<Index> found = size ? nearest_in(allowed, size->first) : std::nullopt;
  return found ? std::optional(std::to_string(*found)) : std::nullopt;
}

}  // namespace

std::string_view name_in(std::string_view assignment) {
  return assignment.substr(0, assignment.find('='));
}

Limits following(std::string_view recipe, const Op& op, Limits limits, const Stream& random) {
  const auto is_pinned = [&](std::string_view name) {
    const auto pin = limits.pinned.find(name);
    return pin != limits.pinned.end() &&
           (pin->second.size() > 1 || !is_tie(op, name, pin->second[0]));
  };
  // A size that is pinned to a range does not count as bound: `reconcile` later moves it within
  // that range to agree with the recipe's sizes.
  const auto is_bound = [&](std::string_view name) {
    if (!is_pinned(name)) return false;
    const Pin& pin = limits.pinned.find(name)->second;
    return pin != Pin{"null"} && pin[0].find(':') == std::string::npos;
  };
  const auto& yields = generator_of(op).yields;
  std::map<std::string, std::string, std::less<>> chosen;
  for (const std::string_view assignment : split(recipe, " ")) {
    const std::string own_name(name_in(assignment)), name(limits.leader_of(op, own_name));
    std::optional<std::string> value = chosen_from(assignment, random.child(own_name));
    if (is_tie(op, name, *value)) {
      const auto tied = chosen.find(limits.leader_of(op, *value));
      if (tied == chosen.end()) continue;
      value = tied->second;
    }
    if (limits.is_required(name)) continue;
    if (const auto to = yields.find(name);
        to != yields.end() && std::ranges::any_of(to->second, is_bound)) {
      continue;
    }
    if (is_pinned(name)) {
      value = nearest(*value, limits.pinned.at(name),
                      is_integer_setting(op, name) && Options(op.fields).knows(name));
    } else if (name == "dtype" && !limits.working_types().empty() &&
               !limits.allows(dtype_named(*value).value())) {
      continue;
    }
    if (value) chosen.try_emplace(name, *value);
  }
  for (const auto& [name, value] : chosen) limits.pinned[name] = {value};
  return limits;
}

void change(std::string_view recipe, const Limits& limits, Descriptor& descriptor) {
  const std::string_view name = name_in(recipe);
  const auto pinned = limits.pinned.find(name);
  const Names values = pinned == limits.pinned.end()
                           ? choices_in(recipe)
                           : Names(pinned->second.begin(), pinned->second.end());
  for (const std::string_view value : values) {
    if (is_tie(*descriptor.op, name, value)) continue;
    Descriptor changed = descriptor;
    changed.set_text(name, value.substr(0, value.find(':')));
    if (to_string(changed) == to_string(descriptor) || !is_within(changed, limits)) continue;
    descriptor = changed;
    return;
  }
}

}  // namespace kernvet
