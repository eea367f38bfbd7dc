// FP8 quantization on the CPU, from f32, f16 or bf16.
// It throws InvalidInput or Unsupported before it writes anything.
#pragma once

#include "optimized/cpu/runtime/runtime.h"
#include "reference/spec/quantize.h"

namespace kernvet::cpu {

// Writes `codes`, and `scale` if it is given.
void quantize(const QuantizeArgs& args, Workspace& workspace = thread_workspace());

}  // namespace kernvet::cpu
