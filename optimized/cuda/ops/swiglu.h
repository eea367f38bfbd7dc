#pragma once

#include "optimized/cuda/runtime/device.h"
#include "reference/spec/swiglu.h"

namespace kernvet::cuda {

void swiglu_forward(const SwiGluArgs& args, Queue queue);
void swiglu_backward(const SwiGluArgs& args, Queue queue);

}  // namespace kernvet::cuda
