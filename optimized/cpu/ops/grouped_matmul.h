// A linear map for each group of rows on the CPU, in f32, f16, bf16 or FP8. The blocks of all
// groups are dealt to the threads together, largest first. Each throws InvalidInput or Unsupported
// before it writes anything.
#pragma once

#include "optimized/cpu/runtime/runtime.h"
#include "reference/spec/grouped_matmul.h"

namespace kernvet::cpu {

void grouped_matmul_forward(const GroupedMatmulArgs& args,
                            Workspace& workspace = thread_workspace());

// Overwrites each gradient that is given.
void grouped_matmul_backward(const GroupedMatmulArgs& args,
                             Workspace& workspace = thread_workspace());

}  // namespace kernvet::cpu
