#include "optimized/cuda/ops/scaled_matmul.h"
#include "properties/backends/cuda_passes.h"
#include "properties/ops/scaled_matmul/op.h"

namespace kernvet {

Launches scaled_matmul_launches(const Case& /*on_host*/, const Case& on_device) {
  return cuda_passes<cuda::scaled_matmul>(scaled_matmul_args(on_device));
}

}  // namespace kernvet
