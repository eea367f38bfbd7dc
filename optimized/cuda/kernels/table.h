// The kernels of each build, gathered from their files.
#pragma once

#include "optimized/cuda/runtime/device.h"

namespace kernvet::cuda {
namespace native {
KernelTable all_kernels();
}
namespace emulated {
KernelTable all_kernels();
}
}  // namespace kernvet::cuda
