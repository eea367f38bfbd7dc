// Runs every primitive on fixed inputs, so that a GPU's results can be compared with the
// emulator's.
#pragma once

#include <vector>

#include "optimized/cuda/runtime/device.h"
#include "optimized/cuda/runtime/minifloat.h"

namespace kernvet::cuda {

struct Probe {
  enum Result {
    copy_async = 0,  // 4 words each
    ldmatrix = 4,
    ldmatrix_transposed = 8,
    mma_f16 = 12,
    mma_bf16 = 16,
    mma_fp8 = 20,  // e4m3 by e5m2; left as it was before sm_89
    shuffle = 24,  // 1 word each
    pack_f16,
    pack_bf16,
    widen_f16,
    atomics,
    exp2,  // the last: within 2 ulp of the true value, where all others are exact
    words
  };

  alignas(16) Word inputs[kWarp][4];
  float reals[kWarp];
  Word results[kWarp][words];
  float sum;
  Word largest;

  static Probe with_inputs();
  // The names of the primitives whose results differ.
  std::vector<std::string_view> differences(const Probe& other) const;
};

struct ProbeParams {
  Probe* probe;
};

// `probe` is in the device's memory.
void run_probe(Probe* probe, const Queue& queue);

}  // namespace kernvet::cuda
