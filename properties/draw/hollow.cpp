#include "properties/draw/hollow.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include "properties/draw/generator.h"
#include "properties/op/own_op.h"

namespace kernvet {
namespace {

constexpr Index kPast16Bits = 65'537, kPast31Bits = 2'300'000'001, kPast32Bits = 4'500'000'001;
constexpr Index kRealWidth = 4099, kAlmost17Bits = 131'071;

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

// Of the inputs and the outputs; 0 if the op does not take these sizes.
Index largest_tensor(const Descriptor& descriptor) try {
  const Case inputs = generate(descriptor);
  Index largest = 0;
  for (const auto& [name, tensor] : inputs.tensors) largest = std::max(largest, tensor.elements());
  for (const OutputSlot& slot : descriptor.op->plan(inputs))
    largest = std::max(largest, slot.shape.elements());
  return largest;
} catch (const InvalidInput&) {
  return 0;
} catch (const Unsupported&) {
  return 0;
}

// The sizes that it aims at are odd, so that a kernel compiled for ragged sizes serves them all.
class HollowPlanner {
 public:
  HollowPlanner(const Op& op, const Limits& limits, std::uint64_t seed)
      : op_(op), limits_(limits), schedule_(op, limits, seed), sizes_(size_names(op)) {
    // Some sizes come only with an optional input, or follow another.
    const Descriptor plain = schedule_.hollow("", 0);
    std::erase_if(sizes_, [&](std::string_view size) {
      const bool is_absent = size == "B" ? limits.pin_of(*setting_named(op, size)) == Pin{"null"}
                                         : !std::holds_alternative<Index>(plain.value(size));
      return limits.leader_of(op, size) != size || is_absent;
    });
    std::ranges::copy_if(sizes_, std::back_inserter(growing_),
                         [&](std::string_view size) { return may_be_huge(op, size); });
  }

  std::vector<Descriptor> plan() && {
    for (const std::string_view size : growing_) add(fmt::format("{}={}", size, kPast16Bits));
    for_each_pair([&](std::string_view outer, std::string_view inner) {
      add(sharing(outer, inner, kPast16Bits, 259));
    });
    if (growing_.size() == 1) add_huge(growing_[0], "");
    for_each_pair([&](std::string_view outer, std::string_view inner) {
      const Index most_outer = allowed(outer, kPast32Bits);
      add_huge(outer,
               fmt::format("{}={}", inner, std::max(kRealWidth, kPast32Bits / most_outer | 1)));
    });
    if (growing_.size() > 1) add_extreme_rows(growing_.end()[-2], growing_.back());
    return std::move(cases_);
  }

  Descriptor shrunk(const Descriptor& descriptor, Index divisor) const {
    const auto value_of = [&](std::string_view size) { return product_of(descriptor, {size}); };
    const std::string_view largest = std::ranges::max(sizes_, {}, value_of);
    std::string recipe;
    for (const std::string_view size : sizes_) {
      const auto value = static_cast<Index>(value_of(size));
      recipe += fmt::format(" {}={}", size, size == largest ? (value / divisor) | 1 : value);
    }
    Descriptor smaller = schedule_.hollow(recipe, 0);
    smaller.set("values", "normal");
    return smaller;
  }

 private:
  void for_each_pair(const std::function<void(std::string_view, std::string_view)>& visit) const {
    for (std::size_t j = 0; j < growing_.size(); ++j) {
      for (std::size_t i = 0; i < j; ++i) visit(growing_[i], growing_[j]);
    }
  }

  // Very wide rows often have a kernel of their own, and so do many thin ones. The last tile of a
  // wide row is nearly empty in one case, and nearly full in the other.
  void add_extreme_rows(std::string_view rows, std::string_view width) {
    add_huge(rows, fmt::format("{}={}", width, kPast16Bits));
    add(fmt::format("{}=7 {}={}", rows, width, kAlmost17Bits));
    add(fmt::format("{}={} {}=13", rows, kPast16Bits, width));
  }

  Index allowed(std::string_view size, Index wanted) const {
    return nearest_in(limits_.pin_of(*setting_named(op_, size)), wanted).value_or(wanted);
  }

  // Two sizes with at least this product, as far as their limits let them.
  std::string sharing(std::string_view outer, std::string_view inner, Index product,
                      Index width) const {
    const Index first = allowed(outer, (product / allowed(inner, width) + 1) | 1);
    return fmt::format("{}={} {}={}", outer, first, inner,
                       std::max(width, (product / first + 1) | 1));
  }

  // The last size is a row's width. If it were tiny, 2^32 elements would make over 2^31 rows, which
  // no model has.
  Descriptor drawn(std::string recipe) const {
    for (const std::string_view size : sizes_) {
      const bool is_width = size == sizes_.back() || !contains(growing_, size);
      recipe += fmt::format(" {}={}", size, is_width ? "16" : size == "B" ? "1" : "2");
    }
    return schedule_.hollow(recipe, std::ssize(cases_));
  }

  void add(const std::string& recipe) {
    const Descriptor descriptor = drawn(recipe);
    std::string key;
    for (const std::string_view size : sizes_) key += descriptor.fields.text(size) + " ";
    if (seen_.insert(key).second) cases_.push_back(descriptor);
  }

  // Grows `size` until the largest tensor has over 2^32 elements. The first time, it also stops
  // short of that, where a launcher's 32-bit count of elements is negative and not merely too
  // small.
  void add_huge(std::string_view size, const std::string& others) {
    const Descriptor probe = drawn(fmt::format("{}=1025 {}", size, others));
    const Index largest = largest_tensor(probe);
    if (largest == 0) return;
    const auto grow_to = [&](Index elements) {
      add(fmt::format("{}={} {}", size, (elements * probe.size(size) / largest + 1) | 1, others));
    };
    grow_to(kPast32Bits);
    if (!std::exchange(has_negative_count_, true)) grow_to(kPast31Bits);
  }

  const Op& op_;
  const Limits& limits_;
  Schedule schedule_;
  Names sizes_, growing_;
  std::vector<Descriptor> cases_;
  std::set<std::string> seen_;
  bool has_negative_count_ = false;
};

}  // namespace

std::vector<Descriptor> hollow_cases(const Op& op, const Limits& limits, std::uint64_t seed) {
  return HollowPlanner(op, limits, seed).plan();
}

Descriptor fraction_of_case(const Descriptor& hollow, Index divisor, const Limits& limits,
                            std::uint64_t seed) {
  return HollowPlanner(*hollow.op, limits, seed).shrunk(hollow, divisor);
}

}  // namespace kernvet
