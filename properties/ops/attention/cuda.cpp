#include "optimized/cuda/ops/attention.h"
#include "properties/backends/cuda_passes.h"
#include "properties/ops/attention/op.h"

namespace kernvet {

Launches attention_launches(const Case& on_host, const Case& on_device) {
  const AttentionArgs readable = attention_args(on_host);
  const AttentionProblem problem = validate(readable);
  const cuda::AttentionSettings settings{.longest_queries = problem.longest_queries,
                                         .longest_keys = problem.longest_keys,
                                         .deterministic = on_host.options.flag("deterministic")};
  return [args = attention_args(on_device), settings](cuda::Queue queue) {
    cuda::attention_forward(args, queue, settings);
    if (args.d_out) cuda::attention_backward(args, queue, settings);
  };
}

}  // namespace kernvet
