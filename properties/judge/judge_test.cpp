#include "properties/judge/judge.h"

#include <cmath>

#include "reference/numerics/number_format.h"
#include "testing/cases.h"

namespace kernvet::testing {
namespace {

OutputVerdict verdict_on(double got, double exact, DType dtype = DType::f32, double drift = 0.1) {
  const reference::Expected expected{doubles({1}, {exact}), doubles({1}, {0}),
                                     doubles({1}, {drift})};
  return judge_output("out", reference::converted(doubles({1}, {got}), dtype), expected);
}

TEST(Judge, ComparesErrorWithAllowance) {
  EXPECT_NEAR(verdict_on(1.05, 1).ratio, 0.5, 1e-5);
  EXPECT_TRUE(verdict_on(0.91, 1).ok());
  EXPECT_FALSE(verdict_on(0.89, 1).ok());
}

TEST(Judge, NonFiniteValuesMustMatch) {
  EXPECT_FALSE(verdict_on(NAN, 1).ok());
  EXPECT_FALSE(verdict_on(INFINITY, 1).ok());
  EXPECT_FALSE(verdict_on(-3e38, -INFINITY).ok());
  EXPECT_FALSE(verdict_on(INFINITY, -INFINITY).ok());
  EXPECT_FALSE(verdict_on(1, 1, DType::f32, NAN).ok());
  EXPECT_TRUE(verdict_on(-INFINITY, -INFINITY).ok());
}

TEST(Judge, InfinityStandsForOverflow) {
  EXPECT_TRUE(verdict_on(INFINITY, 70000, DType::f16).ok());
  EXPECT_TRUE(verdict_on(-INFINITY, -65500, DType::f16).ok());
  EXPECT_FALSE(verdict_on(-INFINITY, 70000, DType::f16).ok());
  EXPECT_FALSE(verdict_on(INFINITY, 65000, DType::f16).ok());
}

TEST(Judge, CallsAnOutputWeakIfZerosWouldPass) {
  EXPECT_TRUE(verdict_on(0.05, 0.05).weak);
  EXPECT_FALSE(verdict_on(1, 1).weak);
  EXPECT_TRUE((Verdict{{verdict_on(0.05, 0.05), verdict_on(0, 0)}}.weak()));
  EXPECT_FALSE((Verdict{{verdict_on(0.05, 0.05), verdict_on(1, 1)}}.weak()));
}

TEST(Judge, HoldsFloat64OutputsToFloat64) {
  const Case inputs = inputs_of("attention Sq=9 Sk=9 D=8 Dv=8");
  EXPECT_TRUE(judge(with_outputs(inputs, load_builtin_backend("reference"))).ok());
  Case widened = on_cpu(inputs);
  widened.tensors["out"] = reference::converted(widened["out"], DType::f64);
  EXPECT_TRUE(judge(widened).ok());
  widened.tensors.erase("lse");
  EXPECT_FALSE(judge(widened).ok());
  EXPECT_THAT(judge(widened).absent, ElementsAre("lse"));
}

TEST(Judge, FollowsDeclaredConventions) {
  Case call = on_cpu(inputs_of("attention Sq=4 Sk=2 D=8 Dv=8 causal=true"));
  for (float& lse : std::span(call.tensors["lse"].as<float>(), 4)) {
    lse = std::isinf(lse) ? INFINITY : lse * 1.44269504F;
  }
  call.options.set("conventions", "lse_base_2");
  EXPECT_FALSE(judge(call).ok());
  call.options.set("conventions", "lse_base_2+empty_lse_inf");
  EXPECT_TRUE(judge(call).ok());
}

TEST(Judge, NamesALayersFirstWrongStageAndNoEarlierOne) {
  const Case sound = on_cpu(inputs_of("layer T=9 E=24 D=4 F=16 pairs=2 num_heads=4 num_kv_heads=2 "
                                      "backward=true biases=q+k+v+o+1+2"),
                            true);
  EXPECT_TRUE(judge(sound).ok());
  for (const std::string_view stage : sound.stored_outputs()) {
    Case call = sound;
    const Tensor spoiled = call.tensors[std::string(stage)] = Tensor::dense_copy(sound[stage]);
    spoiled.as<float>()[1] += 0.01F;
    const Verdict verdict = judge(call);
    ASSERT_FALSE(verdict.ok()) << stage;
    EXPECT_EQ(verdict.first_failure()->name, stage);
  }
}

TEST(Judge, QuantizeFollowsItsScaleRules) {
  const auto scale = [](const char* options, const TensorMap& more = {}) {
    Case call(op_named("quantize"));
    call.options.merge_json(options);
    call.tensors = more;
    call.tensors["x"] = doubles({1, 3}, {-1344, INFINITY, 2});
    return *expectations_of(call).at("scale").value.as<double>();
  };
  EXPECT_EQ(scale("{}"), 3);
  EXPECT_EQ(scale(R"({"scale_rule":"e8m0"})"), 4);
  EXPECT_EQ(scale(R"({"margin":2})", {{"amax_history", doubles({2}, {224, 7})}}), 2);
  EXPECT_EQ(scale("{}", {{"amax_history", doubles({1}, {0})}}), 1);
  EXPECT_EQ(scale("{}", {{"amax_history", doubles({1}, {1e-40})}}), 0x1p-126);
}

TEST(Judge, CoversRunsOfEqualValues) {
  for (const char* text : {"linear B=3 T=25 N=64 bias=true backward=true strides.d_out=broadcast1",
                           "layer dtype=f16 T=49 D=8 backward=true values=constant data=308425 "
                           "num_heads=6 num_kv_heads=2"}) {
    EXPECT_TRUE(judge(on_cpu(inputs_of(text))).ok()) << text;
  }
}

TEST(Judge, CoversResultsThatAllLieAlikeBetweenTwoCodes) {
  for (const char* p : {"0.003", "0.0019"}) {
    Case call = inputs_of(
        std::string("attention dtype=bf16 Sq=40 Sk=40 Dv=30 window=0,0 precision=f32 dropout_p=") +
        p);
    EXPECT_TRUE(judge(on_cpu(call)).ok()) << p;
  }
}

// Equal terms round the same way at every step, so the error grows with n and not with its root.
TEST(Judge, CoversASequentialSumOfEqualTerms) {
  for (const Index keys : {513, 4097, 20000}) {
    for (int data = 0; data < 20; ++data) {
      Case call = inputs_of("attention values=constant data=" + std::to_string(data) +
                            " Sk=" + std::to_string(keys));
      const float term = *call.tensors["v"].as<float>() / static_cast<float>(keys);
      call.tensors["out"] = Tensor::zeros(DType::f32, {1, 1, 1, 1});
      for (Index j = 0; j < keys; ++j) *call.tensors["out"].as<float>() += term;
      EXPECT_TRUE(judge(call).ok()) << keys << " keys, data " << data;
    }
  }
}

}  // namespace
}  // namespace kernvet::testing
