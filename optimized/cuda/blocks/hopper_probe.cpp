#include "optimized/cuda/blocks/hopper_probe.h"

#include <algorithm>
#include <random>
#include <string>

namespace kernvet::cuda {

HopperProbe HopperProbe::with_inputs() {
  HopperProbe probe{};
  std::mt19937 random(1);
  // Sizes from 2^-8 to 1, so that the sums are truncated.
  for (int row = 0; row < kTensorRows; ++row) {
    for (int column = 0; column < kTensorColumns; ++column) {
      probe.inputs[0][row][column] = (random() & 0x9FFF) + (7 << 10);
      probe.inputs[1][row][column] = (random() & 0x83FF) + (119 << 7);
    }
  }
  return probe;
}

std::vector<std::string> HopperProbe::differences(const HopperProbe& other) const {
  std::vector<std::string> names;
  for (int type = 0; type < 2; ++type) {
    const auto compare = [&](auto member, const std::string& name) {
      if (!std::ranges::equal(results[type].*member, other.results[type].*member))
        names.push_back(name + (type == 0 ? " (f16)" : " (bf16)"));
    };
    compare(&Results::phases, "mbarrier");
    compare(&Results::copied, "TMA");
    compare(&Results::from_shared, "wgmma from shared memory");
    compare(&Results::from_registers, "wgmma from registers, transposed");
  }
  return names;
}

void run_hopper_probe(HopperProbe* probe, const Queue& queue) {
  constexpr int kSharedBytes = 2 * HopperProbe::kTileRows * HopperProbe::kTileColumns + 16;
  for (int type = 0; type < 2; ++type) {
    const TensorMap map = queue.device().tensor_map(
        {.data = probe->inputs[type],
         .sizes = {HopperProbe::kTensorColumns, HopperProbe::kTensorRows, 1, 1},
         .strides = {sizeof probe->inputs[0][0], sizeof probe->inputs[0], sizeof probe->inputs[0]},
         .box_rows = HopperProbe::kTileRows});
    queue.launch({{"HopperProbeKernel", type}, 1, 4 * kWarp, kSharedBytes},
                 HopperProbeParams{map, probe});
  }
}

}  // namespace kernvet::cuda
