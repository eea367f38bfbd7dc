#include "properties/worker/placement.h"

#include <cmath>
#include <cstring>

#include "reference/numerics/number_format.h"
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

TEST(Placement, NoticesAnOverrunThatWritesWhatItReadFromAGuard) {
  for (const char* dtype : {"f32", "f16", "bf16", "f64"}) {
    const Case inputs = inputs_of(fmt::format("swiglu dtype={} T=1 F=3", dtype));
    // One element past the end of `from` is copied, or doubled, to one past the end of `to`.
    const auto damage = [&](const char* from, const char* to, bool is_copy) {
      PlacedCase placed(inputs, inputs.op->plan(inputs), {});
      const TensorView source = placed.call()[from], target = placed.call()[to];
      const double read = reference::read_element(source.dtype, source.address(3));
      EXPECT_TRUE(std::isnan(read)) << dtype;
      reference::write_element(target.dtype, target.address(3), 2 * read);
      if (is_copy) std::memcpy(target.address(3), source.address(3), size_of(source.dtype));
      return placed.collect().damage;
    };
    EXPECT_THAT(damage("gate", "out", false), HasSubstr("outside out, at element offset 3"));
    EXPECT_THAT(damage("gate", "out", true), HasSubstr("outside out, at element offset 3"));
    EXPECT_THAT(damage("gate", "gate", false), HasSubstr("outside gate, at element offset 3"));
  }
}

TEST(Placement, NoticesANaNCodePastTheEnd) {
  const Case inputs = inputs_of("quantize R=1 C=3");
  for (const int code : {0x7F, 0x80, 0xFF}) {
    PlacedCase placed(inputs, inputs.op->plan(inputs), {});
    *placed.call()["codes"].address(3) = static_cast<std::byte>(code);
    EXPECT_THAT(placed.collect().damage, HasSubstr("outside codes"));
  }
}

}  // namespace
}  // namespace kernvet::testing
