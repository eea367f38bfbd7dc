#include "optimized/cuda/ops/quantize.h"
#include "properties/backends/cuda_passes.h"
#include "properties/ops/quantize/op.h"

namespace kernvet {

Launches quantize_launches(const Case& /*on_host*/, const Case& on_device) {
  return cuda_passes<cuda::quantize>(quantize_args(on_device));
}

}  // namespace kernvet
