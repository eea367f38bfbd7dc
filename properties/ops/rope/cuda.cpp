#include "optimized/cuda/ops/rope.h"
#include "properties/backends/cuda_passes.h"
#include "properties/ops/rope/op.h"

namespace kernvet {

Launches rope_launches(const Case& /*on_host*/, const Case& on_device) {
  return cuda_passes<cuda::rope_forward, cuda::rope_backward>(rope_args(on_device));
}

}  // namespace kernvet
