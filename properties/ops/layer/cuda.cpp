#include "optimized/cuda/ops/layer.h"
#include "properties/backends/cuda_passes.h"
#include "properties/ops/layer/op.h"

namespace kernvet {

Launches layer_launches(const Case& on_host, const Case& on_device) {
  return [args = layer_args(on_device),
          deterministic = on_host.options.flag("deterministic")](cuda::Queue queue) {
    cuda::layer_forward(args, queue);
    if (args.d_out) cuda::layer_backward(args, queue, deterministic);
  };
}

}  // namespace kernvet
