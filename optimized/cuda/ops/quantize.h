#pragma once

#include "optimized/cuda/runtime/device.h"
#include "reference/spec/quantize.h"

namespace kernvet::cuda {

// Writes `codes`, and `scale` if it is given. amax never leaves the device.
void quantize(const QuantizeArgs& args, Queue queue);

}  // namespace kernvet::cuda
