#pragma once

#include <memory>

#include "optimized/cuda/runtime/device.h"

namespace kernvet::cuda {

// The calling thread's current CUDA device, which must stay current wherever it is used. This is
// the one call that may allocate on the device: it loads cuBLASLt, if that is wanted and there.
// Throws Unsupported, saying why there is no GPU to use.
std::unique_ptr<Device> open_gpu(bool use_cublaslt = true);

}  // namespace kernvet::cuda
