#include "optimized/cuda/ops/cross_entropy.h"
#include "properties/backends/cuda_passes.h"
#include "properties/ops/cross_entropy/op.h"

namespace kernvet {

Launches cross_entropy_launches(const Case& /*on_host*/, const Case& on_device) {
  return cuda_passes<cuda::cross_entropy_forward, cuda::cross_entropy_backward>(
      cross_entropy_args(on_device));
}

}  // namespace kernvet
