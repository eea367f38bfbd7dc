#pragma once

#include "optimized/cuda/runtime/device.h"
#include "reference/spec/layernorm.h"

namespace kernvet::cuda {

// Writes `out`, and `mean` and `rstd` if they are given.
void layernorm_forward(const LayerNormArgs& args, Queue queue);

// Reads `mean`, `rstd` and `d_out`. Every gradient is the same to the bit from run to run.
void layernorm_backward(const LayerNormArgs& args, Queue queue);

}  // namespace kernvet::cuda
