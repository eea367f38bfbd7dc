#include "properties/diagnosis/diagnosis.h"

#include <fmt/core.h>

#include "properties/op/values.h"
#include "reference/numerics/number_format.h"
#include "testing/cases.h"

namespace kernvet::testing {
namespace {

// The case with one output's elements changed by `change(position, index, value)`.
Case altered(Case call, const std::string& output,
             const std::function<double(const Shape&, Index, double)>& change) {
  std::vector<double> values = reference::read_all(call[output]);
  const Tensor tensor = call.tensors[output] = Tensor::dense_copy(call[output]);
  for (Index i = 0; i < tensor.elements(); ++i)
    values[i] = change(tensor.shape.position_of(i), i, values[i]);
  reference::write_all(tensor, values.data());
  return call;
}

std::string places_of(const char* descriptor, const std::function<bool(const Shape&)>& is_wrong) {
  const Case call = altered(
      on_cpu(inputs_of(descriptor)), "out",
      [&](const Shape& at, Index, double value) { return is_wrong(at) ? value + 1 : value; });
  return describe(diagnose(call), "");
}

TEST(Diagnosis, SaysWhereTheErrorsLie) {
  const char* gqa = "attention Hq=6 Hkv=2 Sq=70 Sk=40 D=8 Dv=8 causal=true";
  EXPECT_THAT(places_of(gqa, [](const Shape& at) { return at[2] >= 64; }),
              HasSubstr("where:  only the last partial tile of 64 (query 64 to 69)\n"));
  EXPECT_THAT(places_of(gqa, [](const Shape& at) { return at[1] % 3 == 2; }),
              HasSubstr("where:  only head 2 of each group of 3\n"));
  EXPECT_THAT(places_of(gqa, [](const Shape& at) { return at[2] < 30; }),
              HasSubstr("only in empty rows"));
  EXPECT_THAT(places_of(gqa, [](const Shape&) { return true; }),
              HasSubstr("where:  all over out\n"));
  EXPECT_THAT(places_of("swiglu B=5 T=3 F=4", [](const Shape& at) { return at[0] < 2; }),
              HasSubstr("where:  only axis 0, index 0 to 1\n"));
}

TEST(Diagnosis, NamesNoMistakeForRandomDamage) {
  int failures = 0;
  for (const char* text : {"attention Hq=4 Hkv=2 Sq=40 Sk=50 D=16 Dv=16 window=9,0 backward=true",
                           "attention Sq=2 Sk=3 D=2 causal=true",
                           "rmsnorm T=300 E=24 backward=true", "rope H=2 S=20 D=16 pos_offset=3",
                           "swiglu T=20 F=20", "linear T=24 K=300 N=24 backward=true",
                           "scaled_matmul M=20 K=64 N=20", "layer T=5 E=8 D=4 F=8 pairs=2"}) {
    for (const char* dtype : {"f32", "bf16"}) {
      const Case sound = on_cpu(inputs_of(fmt::format("{} dtype={}", text, dtype)));
      for (std::uint64_t seed = 0; seed < 24; ++seed) {
        const Stream noise(seed, text);
        const Names outputs = sound.stored_outputs();
        const double share = std::array{1.0, 0.3, 0.02}[seed % 3],
                     size = std::array{0.5, 0.05, 0.01, 0.004}[seed / 3 % 4];
        const Case call =
            altered(sound, std::string(outputs[noise.below(-1, std::ssize(outputs))]),
                    [&](const Shape&, Index i, double value) {
                      return noise.chance(~i, share)
                                 ? value + size * noise.normal(i) * (seed < 12 ? value : 1)
                                 : value;
                    });
        failures += judge(call).ok() ? 0 : 1;
        for (const Cause& cause : diagnose(call).causes)
          ADD_FAILURE() << cause.name << ": " << text << " " << dtype << " " << seed;
      }
    }
  }
  EXPECT_GT(failures, 250);
}

TEST(Diagnosis, BlamesPrecisionOnlyIfNoFormulaIsToBlame) {
  Diagnosis diagnosis{.causes = {{"16-bit accumulator", "", true}},
                      .apparent_precision = "only f16"};
  EXPECT_THAT(describe(diagnosis, ""), HasSubstr("looks:  only f16"));
  diagnosis.causes = {{"another activation"}};
  EXPECT_THAT(describe(diagnosis, ""), ::testing::Not(HasSubstr("looks")));
}

TEST(Resolution, OfARoughEstimateIsItsMedianTimesItsRoughness) {
  reference::Expected expected{doubles({3}, {1, 1, 1}), doubles({3}, {0, 0, 0}),
                               doubles({3}, {0.001, 0.01, 0.1})};
  EXPECT_NEAR(judge_output("out", expected.value, expected).resolution, 0.001, 1e-9);
  expected.roughness = 2;
  EXPECT_NEAR(judge_output("out", expected.value, expected).resolution, 0.02, 1e-9);
}

// The exact answer, cut to the output's type.
Case truncated(const char* descriptor) {
  const Case call = on_cpu(inputs_of(descriptor));
  const Tensor exact = expectations_of(call).at("out").value;
  return altered(call, "out", [&](const Shape&, Index i, double) {
    return reference::truncate_to(call["out"].dtype, exact.as<double>()[i]);
  });
}

TEST(Statistics, CatchTruncationThatEveryElementWouldPass) {
  for (const char* text :
       {"attention dtype=bf16 Hq=2 Sq=33 Sk=65 D=16 Dv=16",
        "attention dtype=f16 Sq=64 Sk=64 D=32 Dv=32 causal=true", "rmsnorm dtype=bf16 T=22 E=37",
        "swiglu dtype=f16 T=11 F=29", "rope dtype=bf16 H=3 S=11 D=16"}) {
    const Case call = truncated(text);
    const Verdict verdict = judge(call);
    ASSERT_FALSE(verdict.ok()) << text;
    EXPECT_EQ(verdict.first_failure()->wrong, 0) << text;
    EXPECT_THAT(describe(diagnose(call), ""), HasSubstr("cause:  truncation")) << text;
  }
}

TEST(Statistics, CatchErrorsThatAreAllNearTheirBound) {
  const Case sound = on_cpu(inputs_of("attention dtype=bf16 Sq=64 Sk=64 D=32 Dv=32"));
  const reference::Expected expected = expectations_of(sound).at("out");
  const Tensor allowance = allowance_of(expected, DType::bf16);
  const Verdict verdict = judge(altered(sound, "out", [&](const Shape&, Index i, double) {
    return expected.value.as<double>()[i] + (i % 2 == 0 ? 0.5 : -0.5) * allowance.as<double>()[i];
  }));
  ASSERT_FALSE(verdict.ok());
  EXPECT_TRUE(verdict.first_failure()->skewed.value().too_spread());
}

// With equal weights, one rounding of P scales every element alike. That is no bias of the
// kernel's.
TEST(Statistics, LeaveSharedRoundingsAlone) {
  const Case sound =
      on_cpu(inputs_of("attention dtype=bf16 Hq=16 Hkv=16 Sq=4 Sk=61 D=8 Dv=32 scale=0.0001"));
  const Tensor exact = expectations_of(sound).at("out").value;
  EXPECT_TRUE(judge(altered(sound, "out", [&](const Shape&, Index i, double) {
                return exact.as<double>()[i] * (1 - 0x1p-8 * 0.95);
              })).ok());
}

}  // namespace
}  // namespace kernvet::testing
