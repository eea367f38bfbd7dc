#include <algorithm>
#include <set>

#include "properties/faults/hunt.h"
#include "testing/helpers.h"

namespace kernvet::testing {
namespace {

using faults::Fault;

std::string as_test_name(std::string_view name) {
  std::string text(name);
  std::ranges::replace_if(
      text, [](char letter) { return letter == '.' || letter == ':'; }, '_');
  return text;
}

TEST(Catalogue, SpansEveryKindAndOp) {
  std::set<std::string_view> names, kinds, ops;
  for (const Fault& fault : faults::catalogue()) {
    EXPECT_TRUE(names.insert(fault.name).second) << fault.name;
    kinds.insert(fault.kind);
    ops.insert(fault.op().name);
  }
  EXPECT_GE(names.size(), 60U);
  EXPECT_GE(kinds.size(), 22U);
  EXPECT_EQ(ops.size(), all_ops().size());
}

using FaultAndType = std::pair<const Fault*, DType>;

// Each fault in its first type, which is bf16 where it applies; or those that also apply in f32.
std::vector<FaultAndType> planted(bool in_first_type) {
  std::vector<FaultAndType> tests;
  for (const Fault& fault : faults::catalogue()) {
    const DType first = faults::applies(fault, DType::bf16) ? DType::bf16 : DType::f32;
    if (in_first_type) {
      tests.emplace_back(&fault, first);
    } else if (first != DType::f32 && faults::applies(fault, DType::f32)) {
      tests.emplace_back(&fault, DType::f32);
    }
  }
  return tests;
}

class Planted : public ::testing::TestWithParam<FaultAndType> {};

TEST_P(Planted, IsCaughtAndNamed) {
  const Fault& fault = *GetParam().first;
  const DType dtype = GetParam().second;
  Worker worker(faults::backend_of(fault));
  CheckSettings settings = faults::hunt_settings(fault, dtype, 1);
  settings.limits.small = fault.kind != "Real sizes" && fault.needs != Fault::Needs::f32;
  const bool is_explained = dtype == DType::bf16
                                ? !fault.cause.empty() || fault.kind != "Real sizes"
                                : fault.kind == "Accumulation";
  // Long enough never to run out, so that the result does not depend on the machine.
  settings.shrink_budget = Seconds(is_explained ? 300 : 0);
  const CheckResult result = check(worker, fault.op(), settings);
  ASSERT_EQ(result.findings.size(), 1U);
  const std::vector<std::string> named = result.findings[0].cause_names();
  if (named.empty() && (!is_explained || fault.cause_may_not_show)) return;
  EXPECT_EQ(join({named.begin(), named.end()}), fault.cause)
      << to_string(result.findings[0].replay);
}

std::string name_of_fault(const ::testing::TestParamInfo<FaultAndType>& each) {
  return as_test_name(each.param.first->name);
}

INSTANTIATE_TEST_SUITE_P(Faults, Planted, ::testing::ValuesIn(planted(true)), name_of_fault);
INSTANTIATE_TEST_SUITE_P(FullFaultsInF32, Planted, ::testing::ValuesIn(planted(false)),
                         name_of_fault);

class Controls : public ::testing::TestWithParam<std::tuple<std::string_view, Index>> {};

TEST_P(Controls, RaiseNoAlarm) {
  const auto [backend, cases] = GetParam();
  Worker worker{std::string(backend)};
  for (const Op* op : all_ops()) {
    const CheckResult result =
        check(worker, *op, {.seed = backend.size(), .cases = cases, .limits = {.small = true}});
    ASSERT_TRUE(result.findings.empty())
        << describe(result.findings[0].trial, "") << to_string(result.findings[0].replay);
    EXPECT_EQ(result.passed, cases);
  }
}

bool passes_on(const std::string& backend, std::string_view descriptor) {
  Worker worker(backend);
  return check_replay(worker, parse_descriptors(descriptor), {}).ok();
}

TEST(Sound, ASumFromTheBackMayMeetItsLargeTermsFirst) {
  EXPECT_TRUE(passes_on("sound:split_keys",
                        "linear T=6 K=104 fp8=true scales=spread values=constant x_block=1,67"));
}

TEST(Sound, ADequantizedCacheMayRoundOneWayThroughout) {
  Worker worker("sound:tensor_core");
  for (int data = 0; data < 8; ++data) {
    const Replay replay = parse_descriptors(
        "attention dtype=bf16 B=2 Hq=4 Hkv=2 Sk=32 D=64 Dv=64 scales=small paged=true "
        "fp8_cache=true "
        "scale=-0.2 data=" +
        std::to_string(data));
    EXPECT_TRUE(check_replay(worker, replay, {}).ok()) << data;
  }
}

TEST(Sound, AConstantThatManyElementsShareMayRoundOneWay) {
  Worker worker("sound:split_keys");
  for (const char* text :
       {"swiglu dtype=bf16 T=9 F=79 values=edges activation=gelu_tanh limit=2.3",
        "swiglu dtype=bf16 T=64 F=64 values=wide limit=1 up_offset=0.0039 backward=true",
        "rope dtype=bf16 H=32 S=2 D=128 theta=1000000 mscale=1.0039"})
    EXPECT_TRUE(check_replay(worker, parse_descriptors(text), {}).ok()) << text;
}

TEST(Sound, TheGradientsOfFlatRowsMayRoundOneWayTwice) {
  EXPECT_TRUE(
      passes_on("sound:tensor_core",
                "cross_entropy dtype=bf16 T=8 V=26 backward=true values=small data=727224"));
}

TEST(Sound, AControlDoesNotOverflowAnIntermediate) {
  EXPECT_TRUE(
      passes_on("sound:tensor_core",
                "rmsnorm dtype=f16 T=18 E=2 residual=true f32_residual=true d_residual_out=true "
                "backward=true values=scaled eps=1e-08"));
}

TEST(Sound, ALayersFewRerunsMayUnderestimateItsSpread) {
  EXPECT_TRUE(passes_on(
      "sound:split_keys",
      "layer dtype=bf16 T=3 E=33 D=16 F=23 pairs=3 biases=o+1 backward=true values=constant "
      "data=463642 num_heads=2 num_kv_heads=1 pos_offset=40"));
}

auto each_control_on(Index cases) {
  return ::testing::Combine(::testing::ValuesIn(faults::sound_backend_names()),
                            ::testing::Values(cases));
}
const auto kControlName = [](const auto& each) { return as_test_name(std::get<0>(each.param)); };
INSTANTIATE_TEST_SUITE_P(Sound, Controls, each_control_on(50), kControlName);
INSTANTIATE_TEST_SUITE_P(Full, Controls, each_control_on(150), kControlName);

}  // namespace
}  // namespace kernvet::testing
