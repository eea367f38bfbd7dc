#include "optimized/cuda/ops/linear.h"
#include "properties/backends/cuda_passes.h"
#include "properties/ops/linear/op.h"

namespace kernvet {

Launches linear_launches(const Case& /*on_host*/, const Case& on_device) {
  return cuda_passes<cuda::linear_forward, cuda::linear_backward>(linear_args(on_device));
}

}  // namespace kernvet
