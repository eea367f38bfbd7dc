#include "optimized/cuda/ops/layernorm.h"
#include "properties/backends/cuda_passes.h"
#include "properties/ops/layernorm/op.h"

namespace kernvet {

Launches layernorm_launches(const Case& /*on_host*/, const Case& on_device) {
  return cuda_passes<cuda::layernorm_forward, cuda::layernorm_backward>(layernorm_args(on_device));
}

}  // namespace kernvet
