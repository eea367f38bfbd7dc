// Attention on the CPU, in f32, f16 or bf16, with FP8 operands in forward. Scratch is linear in
// sequence length. Both functions throw InvalidInput or Unsupported before they write anything.
#pragma once

#include "optimized/cpu/runtime/runtime.h"
#include "reference/spec/attention.h"

namespace kernvet::cpu {

// Writes `out`, and `lse` and `keep_out` if they are given.
void attention_forward(const AttentionArgs& args, Workspace& workspace = thread_workspace());

// Reads `out`, `lse` and `d_out`, and overwrites each gradient that is given.
void attention_backward(const AttentionArgs& args, Workspace& workspace = thread_workspace());

}  // namespace kernvet::cpu
