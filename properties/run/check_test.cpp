#include "properties/run/check.h"

#include <fmt/core.h>

#include <sstream>
#include "include/kernvet/rapidcheck.h"
#include "optimized/cpu/runtime/runtime.h"
#include "properties/draw/fitting.h"
#include "properties/draw/narrow.h"
#include "properties/draw/trees.h"
#include "properties/op/values.h"
#include "testing/helpers.h"

namespace kernvet::testing {
namespace {

using TargetAndOp = std::tuple<std::string, const Op*>;
class Properties : public ::testing::TestWithParam<TargetAndOp> {};

std::string name_of_test(const ::testing::TestParamInfo<TargetAndOp>& each) {
  return std::get<0>(each.param) + "_" + std::string(std::get<1>(each.param)->name);
}

// RapidCheck draws the cases, and shrinks a failure. Each backend has a fixed seed of its own.
struct Counts {
  int passed = 0, telling = 0, skipped = 0;
};

Counts holds_on(const std::string& backend, const Op& op, const Limits& limits, int count,
                double most_work = 0) {
  Worker worker(backend);
  rc::Gen<Descriptor> cases = cases_of(op, narrowed(limits, op, worker.info()));
  if (most_work > 0)
    cases = rc::gen::suchThat(cases,
                              [=](const Descriptor& each) { return work_of(each) <= most_work; });
  Counts counts;
  const auto property = [&] {
    Trial trial = execute(worker, *cases, Seconds(60));
    examine(trial);
    if (trial.failed()) RC_FAIL(describe(trial, ""));
    ++(trial.skipped ? counts.skipped : counts.passed);
    counts.telling += trial.verdict.telling() ? 1 : 0;
  };
  const rc::detail::TestResult result = rc::detail::checkTestable(
      property, rc::detail::TestMetadata(),
      rc::detail::TestParams{.seed = Stream(0, backend).bits(0), .maxSuccess = count});
  std::ostringstream account;
  rc::detail::printResultMessage(result, account);
  EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << account.str();
  return counts;
}

// Only the best instruction set of this CPU gets real sizes.
void expect_to_hold_on_cpu(const TargetAndOp& param, int count) {
  const auto& [target, op] = param;
  const Counts counts =
      holds_on("cpu:" + target, *op, {.small = target != cpu::simd_targets().front()}, count);
  EXPECT_EQ(counts.passed, count);
  EXPECT_GT(counts.telling, 0.8 * count);
}

class FullProperties : public Properties {};

TEST_P(Properties, HoldOnTheCpu) { expect_to_hold_on_cpu(GetParam(), 80); }
TEST_P(FullProperties, HoldOnTheCpu) { expect_to_hold_on_cpu(GetParam(), 250); }

auto each_target_and_op() {
  return ::testing::Combine(::testing::ValuesIn(cpu::simd_targets()),
                            ::testing::ValuesIn(all_ops()));
}
INSTANTIATE_TEST_SUITE_P(Targets, Properties, each_target_and_op(), name_of_test);
INSTANTIATE_TEST_SUITE_P(Full, FullProperties, each_target_and_op(), name_of_test);

void expect_to_hold_on_emulator(const TargetAndOp& param, int count, double most_work = 0) {
  const auto& [gpu, op] = param;
  const Counts counts = holds_on("cuda-emulated:" + gpu, *op, {}, count, most_work);
  EXPECT_GE(counts.passed,
            op->name == "attention" ? 0.85 * count : count);  // all but head sizes over 256
  EXPECT_GT(counts.telling, 0.7 * count);
}

class CudaProperties : public Properties {};
class FullCudaProperties : public Properties {};

TEST_P(CudaProperties, HoldOnTheEmulator) {
  expect_to_hold_on_emulator(GetParam(), 40, kSmallWork / 150);
}
TEST_P(FullCudaProperties, HoldOnTheEmulator) { expect_to_hold_on_emulator(GetParam(), 100); }

auto each_gpu_and_op() {
  return ::testing::Combine(::testing::Values("sm_80", "sm_89", "sm_90"),
                            ::testing::ValuesIn(all_ops()));
}
INSTANTIATE_TEST_SUITE_P(Gpus, CudaProperties, each_gpu_and_op(), name_of_test);
INSTANTIATE_TEST_SUITE_P(Full, FullCudaProperties, each_gpu_and_op(), name_of_test);

Finding finding_in(const std::string& how, const CheckSettings& settings = {}) {
  Worker worker("test:" + how);
  const CheckResult result = check(worker, op_named("attention"), settings);
  EXPECT_FALSE(result.ok());
  return result.findings.at(0);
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

TEST(Findings, PinnedSizesShrinkToTheLeastAllowed) {
  const Limits limits{
      .pinned = {{"Sq", {"16:4096:16"}}, {"Sk", {"Sq"}}, {"D", {"128", "32", "64"}}}};
  EXPECT_EQ(to_string(finding_in("crash", {.limits = limits}).replay),
            "attention dtype=f32 Sq=48 Sk=48 D=32 Dv=32");
}

TEST(Jobs, GiveTheResultOfOneWorker) {
  for (const char* backend : {"test:wrong", "test:crash", "test:choosy"}) {
    const auto account = [&](int jobs) {
      Worker worker(backend);
      std::string text;
      const auto judged = [&](const Descriptor& each, const Trial&, const CheckResult& so_far) {
        text += fmt::format("{}: {} {} {}\n", to_string(each), so_far.passed, so_far.skipped,
                            so_far.worst_ratio);
      };
      const CheckSettings settings{
          .cases = 40, .shrink_budget = Seconds(0), .limits = {.small = true}, .jobs = jobs};
      // The second run finds the first worker as the crew left it.
      for (int run = 0; run < 2; ++run) {
        for (const Finding& each :
             check(worker, op_named("attention"), settings, {judged}).findings)
          text += fmt::format("{} {}\n", each.index, to_string(each.replay));
      }
      return text;
    };
    EXPECT_EQ(account(3), account(1)) << backend;
  }
}

TEST(Jobs, StaleStateIsReplayedFromTheWorkerThatHadIt) {
  const CheckSettings settings{.limits = {.pinned = {{"relation", {""}}}}, .jobs = 4};
  EXPECT_EQ(to_string(finding_in("stateful", settings).replay),
            "attention dtype=f32; attention dtype=f32; attention dtype=f32");
}

TEST(Jobs, AHangIsStillFound) {
  const Finding finding =
      finding_in("hang", {.timeout = Seconds(1), .shrink_budget = Seconds(0), .jobs = 3});
  EXPECT_EQ(finding.trial.failure, Failure::hang);
}

TEST(Check, SkippedIsNotPassed) {
  Worker worker("test:picky");
  const CheckResult result = check(worker, op_named("attention"), {.cases = 5});
  EXPECT_EQ(result.skipped, 5);
  EXPECT_FALSE(result.ok());
}

}  // namespace
}  // namespace kernvet::testing
