// The linear map on the CPU, in f32, f16, bf16 or FP8.
// Each throws InvalidInput or Unsupported before it writes anything.
#pragma once

#include "optimized/cpu/runtime/runtime.h"
#include "reference/spec/linear.h"

namespace kernvet::cpu {

void linear_forward(const LinearArgs& args, Workspace& workspace = thread_workspace());

// Overwrites each gradient that is given.
void linear_backward(const LinearArgs& args, Workspace& workspace = thread_workspace());

}  // namespace kernvet::cpu
