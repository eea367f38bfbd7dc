#include "optimized/cuda/blocks/hopper_probe.h"

#include "emulator/machine/tensor_core.h"
#include "optimized/cuda/kernels/ptx_device.h"
#include "testing/helpers.h"

namespace kernvet::cuda {
namespace {

TEST(HopperProbe, GivesEveryResultAndNamesThoseThatDiffer) try {
  ptx::Executor executor(gpu_named("sm_90"));
  PtxDevice device(executor);
  HopperProbe probe = HopperProbe::with_inputs();
  device.buffers = {{"the probe", reinterpret_cast<std::uintptr_t>(&probe), sizeof probe}};
  run_hopper_probe(&probe, Queue(device, nullptr, {}));
  EXPECT_EQ(probe.differences(HopperProbe::with_inputs()).size(), 8);
  EXPECT_THAT(probe.differences(probe), ::testing::IsEmpty());
  EXPECT_THAT(probe.results[0].phases, ::testing::ElementsAre(2, 2, 1, 1, 2, 2));
  // Thread 5's second sum.
  const auto [row, other] = emulated::c_cell(5, 1);
  const auto input = [&](int of_row, int column) {
    return float_of(probe.inputs[1][HopperProbe::kFirstRow + of_row][column] << 16);
  };
  double sum = 0;
  for (int k = 0; k < HopperProbe::kTensorColumns; ++k) sum += input(row, k) * input(other, k);
  EXPECT_NEAR(float_of(probe.results[1].from_shared[5 * HopperProbe::kTileRows / 2 + 1]), sum,
              1e-5);
} catch (const ptx::Lacking&) {
  throw;
} catch (const Unsupported& reason) {
  GTEST_SKIP() << reason.what();
}

}  // namespace
}  // namespace kernvet::cuda
