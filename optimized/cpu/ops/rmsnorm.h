// RMSNorm on the CPU, in f32, f16 or bf16.
// Each throws InvalidInput or Unsupported before it writes anything.
#pragma once

#include "optimized/cpu/runtime/runtime.h"
#include "reference/spec/rmsnorm.h"

namespace kernvet::cpu {

// Writes `out`, and `rstd` and `residual_out` if they are given.
void rmsnorm_forward(const RmsNormArgs& args, Workspace& workspace = thread_workspace());

// Reads `rstd` and `d_out`, and overwrites each gradient that is given.
void rmsnorm_backward(const RmsNormArgs& args, Workspace& workspace = thread_workspace());

}  // namespace kernvet::cpu
