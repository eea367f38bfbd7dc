// SwiGLU and its relatives on the CPU, in f32, f16 or bf16.
// Each throws InvalidInput or Unsupported before it writes anything.
#pragma once

#include "optimized/cpu/runtime/runtime.h"
#include "reference/spec/swiglu.h"

namespace kernvet::cpu {

void swiglu_forward(const SwiGluArgs& args, Workspace& workspace = thread_workspace());

// Overwrites each gradient that is given.
void swiglu_backward(const SwiGluArgs& args, Workspace& workspace = thread_workspace());

}  // namespace kernvet::cpu
