// How an op's cuda.cpp hands its CUDA kernels to the backends: it defines NAME_launches, from a
// case and from the same case with the device's pointers.
#pragma once

#include <functional>

#include "optimized/cuda/runtime/device.h"
#include "properties/op/case.h"
#include "properties/worker/backend.h"

namespace kernvet {

using Launches = std::function<void(cuda::Queue)>;
using Binder = Launches (*)(const Case& on_host, const Case& on_device);

struct CudaKernel {
  std::string_view op;
  Binder bind;
  Support support;
};

// What the backends named ":hopper" run.
CudaKernel hopper_kernel();

// Forward, and then backward if the arguments have d_out.
template <auto forward, auto backward = nullptr, class Args>
Launches cuda_passes(const Args& args) {
  return [args](cuda::Queue queue) {
    forward(args, queue);
    if constexpr (!std::is_null_pointer_v<decltype(backward)>) {
      if (args.d_out) backward(args, queue);
    }
  };
}

}  // namespace kernvet
