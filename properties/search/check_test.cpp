#include "properties/search/check.h"

#include "optimized/cpu/runtime/runtime.h"
#include "testing/helpers.h"

namespace kernvet::testing {
namespace {

using TargetAndOp = std::tuple<std::string, const Op*>;
class Properties : public ::testing::TestWithParam<TargetAndOp> {};

std::string name_of_test(const ::testing::TestParamInfo<TargetAndOp>& each) {
  return std::get<0>(each.param) + "_" + std::string(std::get<1>(each.param)->name);
}

TEST_P(Properties, HoldOnTheCpu) {
  const auto& [target, op] = GetParam();
  Worker worker("cpu:" + target);
  const CheckResult result = check(worker, *op,
                                   {.seed = target.size() + target.back(),
                                    .cases = 250,
                                    .limits = {.small = target != cpu::simd_targets().front()}});
  ASSERT_FALSE(result.finding) << describe(result.finding->trial, "")
                               << to_string(result.finding->replay);
  EXPECT_EQ(result.passed, 250);
  EXPECT_GT(result.telling, 200);
}

INSTANTIATE_TEST_SUITE_P(Targets, Properties,
                         ::testing::Combine(::testing::ValuesIn(cpu::simd_targets()),
                                            ::testing::ValuesIn(all_ops())),
                         name_of_test);

class CudaProperties : public Properties {};

TEST_P(CudaProperties, HoldOnTheEmulator) {
  const auto& [gpu, op] = GetParam();
  Worker worker("cuda-emulated:" + gpu);
  const CheckResult result = check(worker, *op, {.seed = std::stoul(gpu.substr(3)), .cases = 100});
  ASSERT_FALSE(result.finding) << describe(result.finding->trial, "")
                               << to_string(result.finding->replay);
  EXPECT_GE(result.passed, op->name == "attention" ? 85 : 100);  // all but head sizes over 256
  EXPECT_GT(result.telling, 70);
}

INSTANTIATE_TEST_SUITE_P(Gpus, CudaProperties,
                         ::testing::Combine(::testing::Values("sm_80", "sm_89", "sm_90"),
                                            ::testing::ValuesIn(all_ops())),
                         name_of_test);

Finding finding_in(const std::string& how, const CheckSettings& settings = {}) {
  Worker worker("test:" + how);
  const CheckResult result = check(worker, op_named("attention"), settings);
  EXPECT_FALSE(result.ok());
  return result.finding.value();
}

TEST(Findings, AWrongValueShrinksToItsSmallestCase) {
  const Finding finding = finding_in("wrong");
  EXPECT_EQ(to_string(finding.replay), "attention dtype=f32 Hq=2 Sk=37 causal=true");
  EXPECT_THAT(describe(finding.trial, ""), HasSubstr("worst is out[0,0,0,0]: got 10000, exact "));
}

TEST(Findings, CrashesErrorsAndOverrunsShrinkToo) {
  const std::map<std::string, std::string> messages{{"crash", "crashed: signal 11"},
                                                    {"throw", "raised: out of ideas"},
                                                    {"overrun", "wrote outside out"}};
  for (const auto& [how, message] : messages) {
    const Finding finding = finding_in(how);
    EXPECT_EQ(to_string(finding.replay), "attention dtype=f32 Sk=37");
    EXPECT_THAT(finding.trial.problem, HasSubstr(message));
  }
}

TEST(Findings, AHangIsOne) {
  const Finding finding = finding_in("hang", {.timeout = Seconds(2), .shrink_budget = Seconds(4)});
  EXPECT_THAT(finding.trial.problem, HasSubstr("hung: no answer within 2 s"));
  EXPECT_GE(finding.replay.back().size("Sk"), 37);
}

TEST(Findings, StaleStateKeepsTheCallsBeforeIt) {
  EXPECT_EQ(to_string(finding_in("stateful", {.limits = {.pinned = {{"relation", {""}}}}}).replay),
            "attention dtype=f32; attention dtype=f32; attention dtype=f32");
}

TEST(Findings, StaleStateWithinOneCaseShrinksInFreshProcesses) {
  EXPECT_EQ(
      to_string(finding_in("stateful", {.limits = {.pinned = {{"relation", {"repeat"}}}}}).replay),
      "attention dtype=f32 relation=repeat");
}

TEST(Findings, ShrinkingStaysInsideTheLimits) {
  const Finding finding = finding_in("crash", {.limits = {{DType::bf16}, {{"D", {"64"}}}}});
  EXPECT_EQ(to_string(finding.replay), "attention dtype=bf16 Sk=37 D=64 Dv=64");
}

TEST(Check, SkippedIsNotPassed) {
  Worker worker("test:picky");
  const CheckResult result = check(worker, op_named("attention"), {.cases = 5});
  EXPECT_EQ(result.skipped, 5);
  EXPECT_FALSE(result.ok());
}

}  // namespace
}  // namespace kernvet::testing
