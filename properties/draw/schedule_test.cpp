#include "properties/draw/schedule.h"

#include <algorithm>
#include <bit>
#include <set>

#include "properties/draw/fitting.h"
#include "properties/draw/generator.h"
#include "testing/helpers.h"

namespace kernvet::testing {
namespace {

std::vector<Descriptor> round_of(std::string_view op, const Limits& limits = {},
                                 std::uint64_t seed = 1) {
  const Schedule schedule(op_named(op), limits, seed);
  std::vector<Descriptor> cases;
  cases.reserve(schedule.round());
  for (Index i = 0; i < schedule.round(); ++i) cases.push_back(schedule.at(i));
  return cases;
}

Index size_or_1(const Descriptor& d, std::string_view name) {
  return static_cast<Index>(product_of(d, {name}));
}

TEST(Schedule, TakesEachAxisPastEveryPowerOfTwoInEachType) {
  for (const Op* op : all_ops()) {
    if (generator_of(*op).real_only_on_request) continue;
    const std::vector<Descriptor> cases = round_of(op->name, {.additions = true});
    for (const OptionSpec& field : op->fields) {
      if (!is_size(*op, field.name)) continue;
      std::set<std::pair<DType, int>> octaves;
      for (const Descriptor& d : cases)
        octaves.emplace(d.dtype(), std::bit_width<std::uint64_t>(size_or_1(d, field.name) - 1));
      for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
        for (int power = 10; power <= 16; ++power) {
          EXPECT_TRUE(octaves.contains({dtype, power + 1}))
              << op->name << " " << field.name << " past 2^" << power << " in " << name_of(dtype);
        }
      }
    }
  }
}

TEST(Schedule, HasTheLandmarksInEachType) {
  const std::map<std::string, std::vector<std::string>> wanted{
      {"attention", {"Sq=4096 Sk=4096 ", "Sk=32768 ", "Hq=32 Hkv=8 "}},
      {"linear", {"K=4096 N=14336 "}},
      {"rmsnorm", {"T=512 E=4096 "}}};
  for (const auto& [op, marks] : wanted) {
    const std::vector<Descriptor> cases = round_of(op);
    for (const std::string& mark : marks) {
      std::set<DType> types;
      for (const Descriptor& d : cases) {
        if (to_string(d).find(mark) != std::string::npos) types.insert(d.dtype());
      }
      EXPECT_EQ(types.size(), 3U) << mark;
    }
  }
}

char class_of(Index size) {
  if (size < 16) return size == 1 ? '1' : 't';
  return size >= 1024 ? 'l' : size % 256 == 0 ? 'A' : size % 16 == 0 ? 'a' : 'r';
}

TEST(Schedule, CoversEveryTripleOfClassesWithAtMostOneLongAxis) {
  for (const std::uint64_t seed : {1U, 2U}) {
    std::set<std::pair<DType, std::string>> seen;
    for (const Descriptor& d : round_of("linear", {}, seed)) {
      const std::string classes{class_of(d.size("T")), class_of(d.size("K")),
                                class_of(d.size("N"))};
      if (d.strides.empty() && !d.fields.flag("fp8") && std::ranges::count(classes, 'l') < 2)
        seen.emplace(d.dtype(), classes);
    }
    EXPECT_EQ(seen.size(), 3U * (5 * 5 * 5 + 3 * 5 * 5));
  }
}

TEST(Schedule, RepeatsShapesWithOneSettingChanged) {
  const std::vector<Descriptor> cases = round_of("rmsnorm");
  std::set<std::string_view> changed;
  for (std::size_t i = 1; i < cases.size(); ++i) {
    Names differences;
    for (Options Descriptor::*group : {&Descriptor::fields, &Descriptor::options}) {
      for (const std::string_view name : (cases[i].*group).names()) {
        if ((cases[i].*group).value(name) != (cases[i - 1].*group).value(name))
          differences.push_back(name);
      }
    }
    if (differences.size() == 1) changed.insert(differences[0]);
  }
  EXPECT_THAT(changed, ElementsAre("data", "dtype", "eps", "f32_gamma", "gamma_offset"));
}

TEST(Schedule, OneLargePinShrinksTheOtherSizes) {
  for (const Descriptor& d : round_of("rmsnorm", {.pinned = {{"E", {"65536"}}}})) {
    EXPECT_EQ(d.size("E"), 65536);
    EXPECT_LE(size_or_1(d, "B") * d.size("T"), 512) << to_string(d);
  }
  for (const Descriptor& d : round_of("attention", {.pinned = {{"Sk", {"131072"}}}}))
    EXPECT_LE(work_of(d), 40 * kSmallWork) << to_string(d);
}

TEST(Schedule, ARecipeTakesTheNearestAllowedSize) {
  std::set<Index> widths;
  for (const Descriptor& d : round_of("swiglu", {.pinned = {{"F", {"64", "4000", "9000"}}}})) {
    if (d.size("T") >= 200 && d.size("T") <= 260) widths.insert(d.size("F"));
  }
  EXPECT_THAT(widths, ElementsAre(64, 4000, 9000));
}

TEST(Schedule, SmallAndTheLayerHaveNoRealSizes) {
  for (const Descriptor& d : round_of("linear", {.small = true}))
    EXPECT_LT(work_of(d), 2 * kSmallWork);
  const auto widest = [](const Limits& limits) {
    Index width = 0;
    for (const Descriptor& d : round_of("layer", limits)) width = std::max(width, d.size("E"));
    return width;
  };
  EXPECT_LE(widest({}), 130);
  EXPECT_EQ(widest({.large = true}), 4096);
}

TEST(Schedule, EveryCaseIsValidUnderPins) {
  const std::vector<std::pair<std::string, Limits>> runs{
      {"attention", {.pinned = {{"Hq", {"6"}}}, .exclusive = {"mask", "bias", "causal"}}},
      {"attention", {.dtypes = {DType::e4m3}, .pinned = {{"Hkv", {"3"}}, {"D", {"8", "24"}}}}},
      {"attention", {.pinned = {{"backward", {"true"}}}, .additions = true}},
      {"rope", {.pinned = {{"rotary_dim", {"null"}}}}},
      {"rope", {.pinned = {{"rotary_dim", {"8"}}, {"D", {"12"}}}}},
      {"linear", {.dtypes = {DType::bf16, DType::e5m2}}},
      {"layer", {.pinned = {{"num_heads", {"3"}}, {"D", {"6"}}}}}};
  for (const auto& [op, limits] : runs) {
    for (const Descriptor& d : round_of(op, limits)) {
      if (work_of(d) > kSmallWork / 20) continue;
      EXPECT_NO_THROW(generate(d)) << to_string(d);
      if (limits.exclusive.empty()) continue;
      EXPECT_GE(d.fields.is_default("mask") + d.fields.is_default("bias") +
                    d.options.is_default("causal"),
                2);
    }
  }
}

}  // namespace
}  // namespace kernvet::testing
