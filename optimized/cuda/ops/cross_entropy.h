#pragma once

#include "optimized/cuda/runtime/device.h"
#include "reference/spec/cross_entropy.h"

namespace kernvet::cuda {

// Writes `out`, and `lse` if it is given: 0 for an ignored row. The host reads no target, so each
// must be in the vocabulary or the ignore_index.
void cross_entropy_forward(const CrossEntropyArgs& args, Queue queue);

// Reads `lse` and `d_out`. `d_logits` may be the logits' own memory.
void cross_entropy_backward(const CrossEntropyArgs& args, Queue queue);

}  // namespace kernvet::cuda
