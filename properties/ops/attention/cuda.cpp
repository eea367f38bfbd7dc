#include "optimized/cuda/ops/attention.h"
#include "properties/backends/cuda_passes.h"
#include "properties/ops/attention/op.h"

namespace kernvet {
namespace {

Launches launches_by(cuda::Algorithm algorithm, const Case& on_host, const Case& on_device) {
  const AttentionArgs readable = attention_args(on_host);
  const AttentionProblem problem = validate(readable);
  const cuda::AttentionSettings settings{.longest_queries = problem.longest_queries,
                                         .longest_keys = problem.longest_keys,
                                         .deterministic = on_host.options.flag("deterministic")};
  cuda::AttentionSettings of_forward = settings;
  of_forward.tiles.algorithm = algorithm;
  return [args = attention_args(on_device), settings, of_forward](cuda::Queue queue) {
    cuda::attention_forward(args, queue, of_forward);
    if (args.d_out) cuda::attention_backward(args, queue, settings);
  };
}

}  // namespace

Launches attention_launches(const Case& on_host, const Case& on_device) {
  return launches_by(cuda::Algorithm::flash2, on_host, on_device);
}

// TMA needs rows of k and v that start on multiples of 16 bytes.
CudaKernel hopper_kernel() {
  return {"attention",
          [](const Case& on_host, const Case& on_device) {
            return launches_by(cuda::Algorithm::warp_specialized, on_host, on_device);
          },
          {.accepts = {{"q", "k", "v", "sinks", "seqlens_k", "cu_seqlens_q", "cu_seqlens_k",
                        "d_out", "layout", "scale", "causal", "window", "align", "out_dtype"}},
           .dtypes = {"f16", "bf16"},
           .fixed = {{"D", {"8:256:8"}}, {"Dv", {"8:256:8"}}}}};
}

}  // namespace kernvet
