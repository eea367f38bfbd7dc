#include "properties/worker/placement.h"

#include <cmath>

#include "testing/cases.h"

namespace kernvet::testing {
namespace {

PlacedCase place(const std::string& strides) {
  const Descriptor descriptor =
      parse_descriptor("attention B=2 Hq=3 Hkv=3 Sq=5 Sk=4 D=7 Dv=7 " + strides);
  const Case inputs = generate(descriptor);
  return {inputs, inputs.op->plan(inputs), descriptor.strides};
}

float* floats(const PlacedCase& placed, const char* name) {
  return static_cast<float*>(placed.call()[name].data);
}

TEST(Placement, GivesEachLayoutItsStrides) {
  const std::map<std::string, Shape> layouts{
      {"dense", {105, 35, 7, 1}},      {"permuted", {7, 14, 42, 1}}, {"swapped", {105, 7, 21, 1}},
      {"transposed", {105, 35, 1, 5}}, {"padded", {360, 90, 15, 1}}, {"sliced", {315, 105, 21, 1}},
      {"spaced", {210, 70, 14, 2}},    {"broadcast1", {35, 0, 7, 1}}};
  for (const auto& [layout, strides] : layouts) {
    PlacedCase placed = place("strides.q=" + layout);
    EXPECT_EQ(to_string(placed.call()["q"].strides), to_string(strides)) << layout;
    const std::string seen = bits_of(placed.call()["q"]);
    const PlacedCase::Collected collected = placed.collect();
    EXPECT_EQ(seen, bits_of(collected.result["q"])) << layout;
    EXPECT_EQ(collected.damage, "") << layout;
  }
}

TEST(Placement, UnalignedIsOffByOneElement) {
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(floats(place("strides.q=unaligned"), "q")) % 64, 4U);
}

TEST(Placement, FarOffsetsCross32Bits) {
  PlacedCase placed = place("strides.out=far2");
  EXPECT_LT(placed.call()["out"].strides[2], Index{1} << 31);
  EXPECT_GT(placed.call()["out"].strides[2] * 4, Index{1} << 32);
  EXPECT_EQ(placed.collect().damage, "");
}

TEST(Placement, OutputsAndGapsStartAsNaN) {
  const PlacedCase placed = place("strides.q=padded");
  EXPECT_TRUE(std::isnan(floats(placed, "out")[0]));
  EXPECT_TRUE(std::isnan(floats(placed, "q")[7]));
  EXPECT_TRUE(std::isnan(floats(placed, "q")[-1]));
}

TEST(Placement, NoticesStrayWrites) {
  const auto damage = [](const char* strides, const char* tensor, Index offset) {
    PlacedCase placed = place(strides);
    floats(placed, tensor)[offset] = 0;
    return placed.collect().damage;
  };
  EXPECT_EQ(damage("", "out", 209), "");
  EXPECT_THAT(damage("", "out", 210), HasSubstr("wrote outside out, at element offset 210"));
  EXPECT_THAT(damage("", "out", -1), HasSubstr("wrote outside out, at element offset -1"));
  EXPECT_THAT(damage("strides.out=spaced", "out", 1), HasSubstr("wrote outside out"));
  EXPECT_THAT(damage("", "k", 8), HasSubstr("changed its input k, first at [0,0,1,1]"));
}

}  // namespace
}  // namespace kernvet::testing
