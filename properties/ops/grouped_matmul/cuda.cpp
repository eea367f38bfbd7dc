#include "optimized/cuda/ops/grouped_matmul.h"
#include "properties/backends/cuda_passes.h"
#include "properties/ops/grouped_matmul/op.h"

namespace kernvet {

Launches grouped_matmul_launches(const Case& /*on_host*/, const Case& on_device) {
  return cuda_passes<cuda::grouped_matmul_forward, cuda::grouped_matmul_backward>(
      grouped_matmul_args(on_device));
}

}  // namespace kernvet
