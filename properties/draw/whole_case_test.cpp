#include "properties/draw/whole_case.h"

#include <set>

#include "properties/draw/generator.h"
#include "properties/draw/schedule.h"
#include "testing/helpers.h"

namespace kernvet::testing {
namespace {

std::size_t types_with_a_whole_case(std::string_view op, const Names& sizes, const Limits& limits) {
  const Schedule schedule(op_named(op), limits, 1);
  std::set<DType> types;
  for (Index i = 0; i < schedule.round(); ++i) {
    const Descriptor d = schedule.at(i);
    if (!d.fields.flag("sample") && product_of(d, sizes) > 4e6) types.insert(d.dtype());
  }
  return types.size();
}

TEST(WholeCase, ComesInEachTypeWhereCostIsLinear) {
  const std::map<std::string_view, Names> ops{{"layernorm", {"B", "T", "E"}},
                                              {"swiglu", {"T", "F"}},
                                              {"rope", {"H", "S", "D"}},
                                              {"quantize", {"R", "C"}},
                                              {"cross_entropy", {"T", "V"}}};
  for (const auto& [op, sizes] : ops) EXPECT_EQ(types_with_a_whole_case(op, sizes, {}), 3U) << op;
}

TEST(WholeCase, OutlastsPins) {
  const std::map<std::string, Pin> pins{
      {"E", {"64"}}, {"T", {"7"}}, {"B", {"null"}}, {"backward", {"false"}}};
  for (const auto& pin : pins)
    EXPECT_EQ(types_with_a_whole_case("rmsnorm", {"B", "T", "E"}, {.pinned = {pin}}), 3U)
        << pin.first;
}

}  // namespace
}  // namespace kernvet::testing
