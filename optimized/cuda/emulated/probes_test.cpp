#include "emulator/machine/tensor_core.h"
#include "optimized/cuda/blocks/hopper_probe.h"
#include "optimized/cuda/blocks/probe.h"
#include "optimized/cuda/emulated/emulator.h"
#include "testing/helpers.h"

namespace kernvet::cuda {
namespace {

TEST(HopperProbe, GivesEveryResultAndNamesThoseThatDiffer) {
  Emulator device(gpu_named("sm_90"));
  HopperProbe probe = HopperProbe::with_inputs();
  run_hopper_probe(&probe, Queue(device, nullptr, {}));
  EXPECT_EQ(probe.differences(HopperProbe::with_inputs()).size(), 8);
  EXPECT_THAT(probe.differences(probe), ::testing::IsEmpty());
  EXPECT_THAT(probe.results[0].phases, ::testing::ElementsAre(2, 2, 1, 1, 2, 2));
  // Thread 5's second sum.
  const auto [row, other] = ptx::c_cell(5, 1);
  const auto input = [&](int of_row, int column) {
    return float_of(probe.inputs[1][HopperProbe::kFirstRow + of_row][column] << 16);
  };
  double sum = 0;
  for (int k = 0; k < HopperProbe::kTensorColumns; ++k) sum += input(row, k) * input(other, k);
  EXPECT_NEAR(float_of(probe.results[1].from_shared[5 * HopperProbe::kTileRows / 2 + 1]), sum,
              1e-5);
}

TEST(Probe, NamesThePrimitivesThatDiffer) {
  const auto on = [](const char* gpu) {
    Emulator emulator(gpu_named(gpu));
    Probe probe = Probe::with_inputs();
    run_probe(&probe, Queue(emulator, nullptr, {}));
    return probe;
  };
  EXPECT_THAT(on("sm_90").differences(on("sm_89")), ::testing::IsEmpty());
  EXPECT_THAT(on("sm_90").differences(on("sm_80")), ::testing::ElementsAre("mma fp8"));
  EXPECT_EQ(on("sm_90").differences(Probe::with_inputs()).size(), 12);
}

}  // namespace
}  // namespace kernvet::cuda
