#include "properties/search/recipe.h"

#include <algorithm>
#include <cstdlib>
#include <optional>

namespace kernvet {
namespace {

Names choices_in(std::string_view assignment) {
  const Names choices = split(assignment.substr(assignment.find('=') + 1), "|");
  return choices.empty() ? Names{""} : choices;
}

Index integer_in(std::string_view text) {
  return std::strtoll(std::string(text).c_str(), nullptr, 10);
}

std::string chosen_from(std::string_view assignment, const Stream& random) {
  const Names choices = choices_in(assignment);
  const std::string_view choice = choices[random.below(0, std::ssize(choices))];
  const Names range = split(choice, ":");
  if (range.size() < 2) return std::string(choice);
  const Index first = integer_in(range[0]), step = range.size() > 2 ? integer_in(range[2]) : 1;
  return std::to_string(first + step * random.below(1, (integer_in(range[1]) - first) / step + 1));
}

std::optional<std::string> nearest(const std::string& wanted,
                                   const std::vector<std::string>& allowed, bool is_size) {
  if (std::ranges::count(allowed, wanted) > 0) return wanted;
  if (!is_size || wanted == "null") return std::nullopt;
  return std::ranges::min(allowed, {}, [size = integer_in(wanted)](const std::string& each) {
    return std::abs(integer_in(each) - size);
  });
}

}  // namespace

std::string_view name_in(std::string_view assignment) {
  return assignment.substr(0, assignment.find('='));
}

Limits following(std::string_view recipe, const Op& op, Limits limits, const Stream& random) {
  const Options fields(op.fields);
  const auto is_pinned = [&](std::string_view name) { return limits.pinned.contains(name); };
  const auto is_bound = [&](std::string_view name) {
    return is_pinned(name) && limits.pinned.find(name)->second != std::vector<std::string>{"null"};
  };
  const auto& yields = generator_of(op).yields;
  std::map<std::string, std::string, std::less<>> chosen;
  for (const std::string_view assignment : split(recipe, " ")) {
    const std::string name(name_in(assignment));
    std::optional<std::string> value = chosen_from(assignment, random.child(name));
    if (const auto tied = chosen.find(*value); tied != chosen.end()) value = tied->second;
    if (const auto to = yields.find(name);
        to != yields.end() && std::ranges::any_of(to->second, is_bound)) {
      continue;
    }
    if (is_pinned(name)) {
      value = nearest(*value, limits.pinned.at(name),
                      fields.knows(name) && fields.spec(name).kind == OptionSpec::Kind::integer);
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
  const std::string before = to_string(descriptor);
  for (const std::string_view value : values) {
    descriptor.set_text(name, value);
    if (to_string(descriptor) != before) return;
  }
}

}  // namespace kernvet
