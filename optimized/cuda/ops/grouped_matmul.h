#pragma once

#include "optimized/cuda/runtime/device.h"
#include "reference/spec/grouped_matmul.h"

namespace kernvet::cuda {

// One launch for all groups. The host reads no offsets, so they must be valid.
void grouped_matmul_forward(const GroupedMatmulArgs& args, Queue queue);

void grouped_matmul_backward(const GroupedMatmulArgs& args, Queue queue);

}  // namespace kernvet::cuda
