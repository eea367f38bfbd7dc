#include "properties/draw/hollow.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "properties/draw/generator.h"
#include "properties/op/own_op.h"

namespace kernvet {
namespace {

// No model has a head of 65,536 channels, and a reference cannot take 65,536 steps of a loop.
bool may_be_huge(const Op& op, std::string_view size) {
  if (const OwnOp* own = as_own(op)) {
    return std::ranges::none_of(own->forward_costs, [&](const OwnOp::Cost& cost) {
      return cost.is_loop && cost.powers.contains(std::string(size));
    });
  }
  return std::ranges::none_of(op.model_sizes, [&](const auto& given) {
    using enum ModelSize;
    return given.first == size && (given.second == head || given.second == value_head ||
                                   given.second == rope_head || given.second == experts);
  });
}

// The sizes that a plain case has, without those that only some inputs bring in.
Names sizes_to_grow(const Descriptor& plain, const Limits& limits) {
  Names sizes = size_names(*plain.op);
  std::erase_if(sizes, [&](std::string_view size) {
    return !may_be_huge(*plain.op, size) || limits.leader_of(*plain.op, size) != size ||
           (size != "B" && !std::holds_alternative<Index>(plain.value(size)));
  });
  return sizes;
}

}  // namespace

std::vector<Descriptor> hollow_cases(const Op& op, const Limits& limits, std::uint64_t seed) {
  const Schedule schedule(op, limits, seed);
  const Names sizes = sizes_to_grow(schedule.hollow("", 0), limits);
  const auto largest_allowed = [&](std::string_view size, Index wanted) {
    return nearest_in(limits.pin_of(*setting_named(op, size)), wanted).value_or(wanted);
  };
  // The sizes are odd, so that a kernel compiled for ragged sizes serves them all.
  std::vector<std::string> recipes;
  const auto add_pairs = [&](Index product, Index second) {
    for (std::size_t j = 0; j < sizes.size(); ++j) {
      for (std::size_t i = 0; i < j; ++i) {
        const Index outer =
            largest_allowed(sizes[i], product / largest_allowed(sizes[j], second) | 1);
        const Index inner = largest_allowed(sizes[j], std::max(second, product / outer | 1));
        recipes.push_back(fmt::format("{}={} {}={}", sizes[i], outer, sizes[j], inner));
      }
    }
  };
  for (const std::string_view size : sizes) recipes.push_back(fmt::format("{}=65539", size));
  add_pairs(68'000, 259);
  const std::size_t first_huge = recipes.size();
  add_pairs(4'500'000'000, 4099);
  if (sizes.size() == 1) recipes.push_back(fmt::format("{}=4500000001", sizes[0]));

  std::vector<Descriptor> cases;
  std::set<std::string> seen;
  for (std::string& recipe : recipes) {
    const bool is_huge = &recipe >= recipes.data() + first_huge;
    for (const std::string_view size : size_names(op)) {
      if (std::ranges::count(sizes, size) > 0)
        recipe += fmt::format(" {}={}", size, size == "B" || is_huge ? 1 : 3);
    }
    const Descriptor drawn = schedule.hollow(recipe, std::ssize(cases));
    std::string key;
    for (const std::string_view size : sizes) key += drawn.fields.text(size) + " ";
    if (seen.insert(key).second) cases.push_back(drawn);
  }
  return cases;
}

}  // namespace kernvet
