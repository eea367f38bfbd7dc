#include "properties/draw/draw.h"

#include <fmt/core.h>

#include <cmath>

#include "optimized/cpu/ops/attention/score_tile.h"
#include "properties/draw/schedule.h"
#include "properties/judge/judge.h"
#include "properties/op/case.h"
#include "reference/numerics/number_format.h"
#include "testing/cases.h"

namespace kernvet::testing {
namespace {

TEST(Draw, DependsOnSeedAndIndexAlone) {
  for (const Op* op : all_ops()) {
    const std::string text = to_string(Schedule(*op, {}, 5).at(11));
    EXPECT_NE(to_string(Schedule(*op, {}, 6).at(11)), text);
    EXPECT_NE(to_string(Schedule(*op, {}, 5).at(12)), text);
    EXPECT_EQ(to_string(Schedule(*op, {}, 5).at(11)), text);
    EXPECT_EQ(to_string(parse_descriptor(text)), text);
  }
}

TEST(Draw, AQuarterOfRandomAttentionSpansThreeTilesEachWay) {
  int spanning = 0;
  const Schedule schedule(op_named("attention"), {.random_only = true}, 1);
  for (Index i = 0; i < 10000; ++i) {
    const Descriptor d = schedule.at(i);
    spanning +=
        d.size("B") > 0 && d.size("Sq") > 2 * cpu::kTileRows && d.size("Sk") > 2 * cpu::kTileKeys
            ? 1
            : 0;
  }
  RecordProperty("spanning", spanning);
  EXPECT_GE(spanning, 2500);
}

struct Tightness {
  int nonzero = 0, weak = 0;
  std::map<std::string_view, int> scaled, noticed;
};

// Scales each output of 200 normal cases in turn, under the default precision, which is the looser.
Tightness tightness_of(const Op& op, DType dtype, Limits limits) {
  const double factor = dtype == DType::f32 ? 1.001 : 1 + 16 * reference::unit_roundoff(dtype);
  limits.dtypes = {dtype};
  limits.random_only = true;
  limits.pinned["values"] = {"normal"};
  Tightness result;
  const Schedule schedule(op, limits, 1);
  for (Index i = 0; i < 200; ++i) {
    const Case call = on_cpu(generate(schedule.at(i)));
    const reference::Expectations expected = expectations_of(call);
    for (const std::string_view name : call.stored_outputs()) {
      const reference::Expected& own = expected.find(name)->second;
      const OutputVerdict verdict = judge_output(name, call[name], own);
      std::vector<double> values = reference::read_all(call[name]);
      if (verdict.zero || std::ranges::all_of(values, [](double x) { return std::isinf(x); }))
        continue;
      ++result.nonzero;
      result.weak += verdict.weak ? 1 : 0;
      for (double& value : values) value *= factor;
      reference::write_all(call[name], values.data());
      ++result.scaled[name];
      result.noticed[name] += judge_output(name, call[name], own).ok() ? 0 : 1;
    }
  }
  fmt::print("{} of {} non-zero outputs are weak; scaled outputs noticed:", result.weak,
             result.nonzero);
  for (const auto& [name, count] : result.scaled)
    fmt::print(" {} {}/{}", name, result.noticed[name], count);
  fmt::print("\n");
  return result;
}

// An allowance must also be tight.
class Sensitivity : public ::testing::TestWithParam<DType> {};

TEST_P(Sensitivity, OnNormalInputs) {
  for (const Op* op : all_ops()) {
    // Stages are judged by the ops that they are made of, and FP8 codes bit for bit.
    if (op->has_stages || op->plan(generate(Descriptor(*op)))[0].exact) continue;
    // Far out, the f32 angles that the default admits are themselves off by more.
    Tightness result = tightness_of(*op, GetParam(), {.pinned = {{"precision", {"f64_angles"}}}});
    EXPECT_LT(result.weak, 0.05 * result.nonzero) << op->name;
    for (const auto& [name, count] : result.scaled) {
      if (std::ranges::count(op->examples.cancelling_outputs, name) > 0) continue;
      EXPECT_GE(result.noticed[name], 0.95 * count) << op->name << " " << name;
    }
  }
}

const auto kTypeName = [](const auto& each) { return std::string(name_of(each.param)); };
INSTANTIATE_TEST_SUITE_P(Types, Sensitivity, ::testing::Values(DType::bf16), kTypeName);
INSTANTIATE_TEST_SUITE_P(Full, Sensitivity, ::testing::Values(DType::f32, DType::f16), kTypeName);

}  // namespace
}  // namespace kernvet::testing
