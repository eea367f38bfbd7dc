// The FP8 matrix product on the CPU. Per-tensor scales fold into alpha.
// It throws InvalidInput or Unsupported before it writes anything.
#pragma once

#include "optimized/cpu/runtime/runtime.h"
#include "reference/spec/scaled_matmul.h"

namespace kernvet::cpu {

void scaled_matmul(const ScaledMatmulArgs& args, Workspace& workspace = thread_workspace());

}  // namespace kernvet::cpu
