#include "optimized/cuda/ops/rmsnorm.h"
#include "properties/backends/cuda_passes.h"
#include "properties/ops/rmsnorm/op.h"

namespace kernvet {

Launches rmsnorm_launches(const Case& /*on_host*/, const Case& on_device) {
  return cuda_passes<cuda::rmsnorm_forward, cuda::rmsnorm_backward>(rmsnorm_args(on_device));
}

}  // namespace kernvet
