#include "optimized/cuda/ops/swiglu.h"
#include "properties/backends/cuda_passes.h"
#include "properties/ops/swiglu/op.h"

namespace kernvet {

Launches swiglu_launches(const Case& /*on_host*/, const Case& on_device) {
  return cuda_passes<cuda::swiglu_forward, cuda::swiglu_backward>(swiglu_args(on_device));
}

}  // namespace kernvet
