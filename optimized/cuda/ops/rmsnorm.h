#pragma once

#include "optimized/cuda/runtime/device.h"
#include "reference/spec/rmsnorm.h"

namespace kernvet::cuda {

// Writes `out`, and `rstd` and `residual_out` if they are given.
void rmsnorm_forward(const RmsNormArgs& args, Queue queue);

// Reads `rstd` and `d_out`. d_gamma is the same to the bit from run to run.
void rmsnorm_backward(const RmsNormArgs& args, Queue queue);

}  // namespace kernvet::cuda
