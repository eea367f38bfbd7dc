// RoPE on the CPU, in f32, f16 or bf16, with angles in float64. The output may be the input.
// Each throws InvalidInput or Unsupported before it writes anything.
#pragma once

#include "optimized/cpu/runtime/runtime.h"
#include "reference/spec/rope.h"

namespace kernvet::cpu {

void rope_forward(const RopeArgs& args, Workspace& workspace = thread_workspace());

// Writes `d_x`. Only the shape of `x` is used.
void rope_backward(const RopeArgs& args, Workspace& workspace = thread_workspace());

}  // namespace kernvet::cpu
