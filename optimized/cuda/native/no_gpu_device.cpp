// For a build that has no code for a GPU.
#include <dlfcn.h>

#include "optimized/cuda/native/gpu_device.h"
#include "support/error.h"

namespace kernvet::cuda {

std::unique_ptr<Device> open_gpu(bool /*use_cublaslt*/) {
  if (dlopen("libcuda.so.1", RTLD_LAZY) == nullptr)
    throw Unsupported("there is no CUDA driver (libcuda.so.1)");
  throw Unsupported(
      "this build has no GPU code; install the CUDA toolkit, and build from source with "
      "-DKERNVET_CUDA=ON");
}

}  // namespace kernvet::cuda
