// Runs TMA, mbarriers and wgmma on fixed inputs, so that an H100's results can be compared with the
// PTX executor's, to the bit.
#pragma once

#include <vector>

#include "optimized/cuda/runtime/device.h"
#include "optimized/cuda/runtime/minifloat.h"

namespace kernvet::cuda {

struct HopperProbe {
  // The tile hangs over the tensor's last rows and columns.
  static constexpr int kTileRows = 64, kTileColumns = 128, kFirstRow = 9;
  static constexpr int kTensorRows = 70, kTensorColumns = 120, kArrivals = 6;

  struct Results {
    Word phases[kArrivals];  // which parities have ended, before each arrival
    Word copied[kTileRows * kTileColumns / 2];
    Word from_shared[kTileRows * kTileRows];        // tile · tileᵀ, by thread
    Word from_registers[kTileRows * kTileColumns];  // that, rounded, · tile
  };

  // Both are of f16, and then of bf16.
  alignas(16) std::uint16_t inputs[2][kTensorRows][kTensorColumns];
  Results results[2];

  static HopperProbe with_inputs();
  // The names of the instructions whose results differ.
  std::vector<std::string> differences(const HopperProbe& other) const;
};

struct HopperProbeParams {
  TensorMap map;
  HopperProbe* probe;
};

// `probe` is in the device's memory.
void run_hopper_probe(HopperProbe* probe, const Queue& queue);

}  // namespace kernvet::cuda
