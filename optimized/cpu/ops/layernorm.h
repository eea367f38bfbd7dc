// LayerNorm on the CPU, in f32, f16 or bf16.
// Each throws InvalidInput or Unsupported before it writes anything.
#pragma once

#include "optimized/cpu/runtime/runtime.h"
#include "reference/spec/layernorm.h"

namespace kernvet::cpu {

// Writes `out`, and `mean` and `rstd` if they are given.
void layernorm_forward(const LayerNormArgs& args, Workspace& workspace = thread_workspace());

// Reads `mean`, `rstd` and `d_out`, and overwrites each gradient that is given.
void layernorm_backward(const LayerNormArgs& args, Workspace& workspace = thread_workspace());

}  // namespace kernvet::cpu
