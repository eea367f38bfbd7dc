// The result may take the input's place.
#pragma once

#include "optimized/cuda/runtime/device.h"
#include "reference/spec/rope.h"

namespace kernvet::cuda {

void rope_forward(const RopeArgs& args, Queue queue);
void rope_backward(const RopeArgs& args, Queue queue);

}  // namespace kernvet::cuda
