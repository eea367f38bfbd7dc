// Cross-entropy on the CPU, in f32, f16 or bf16. Each pass reads the logits once, a piece at a
// time. Each throws InvalidInput or Unsupported before it writes anything.
#pragma once

#include "optimized/cpu/runtime/runtime.h"
#include "reference/spec/cross_entropy.h"

namespace kernvet::cpu {

// Writes `out`, and `lse` if it is given: 0 for an ignored row.
void cross_entropy_forward(const CrossEntropyArgs& args, Workspace& workspace = thread_workspace());

// Reads `lse` and `d_out`, and overwrites `d_logits`, which may be the logits' own memory.
void cross_entropy_backward(const CrossEntropyArgs& args,
                            Workspace& workspace = thread_workspace());

}  // namespace kernvet::cpu
