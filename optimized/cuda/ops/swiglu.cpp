#include "optimized/cuda/ops/swiglu.h"

#include <cmath>

#include "optimized/cuda/blocks/dense_rows.h"
#include "optimized/cuda/blocks/elementwise.h"
#include "optimized/limits.h"
#include "reference/spec/checks.h"

namespace kernvet::cuda {
namespace {

void run(const SwiGluArgs& args, const Queue& queue, bool backward) {
  validate(args);
  refuse_f64("swiglu", {&args.gate, &args.up, &args.d_out, &args.out, &args.d_gate, &args.d_up});
  Checks("swiglu").present(backward ? "d_out" : "out", backward ? args.d_out : args.out);
  SwiGluParams params{Matrix::of(args.gate),
                      Matrix::of(args.up),
                      Matrix::of(args.d_out),
                      Matrix::of(args.out),
                      Matrix::of(args.d_gate),
                      Matrix::of(args.d_up),
                      static_cast<float>(args.options.alpha),
                      args.options.limit > 0 ? static_cast<float>(args.options.limit) : HUGE_VALF,
                      static_cast<float>(args.options.up_offset)};
  const auto activation = static_cast<int>(args.options.activation);
  const std::optional<int> type = dense_type(
      {&params.gate, &params.up, &params.d_out, &params.out, &params.d_gate, &params.d_up});
  if (const std::optional<Pieces> pieces = pieces_of(params.gate); type && pieces) {
    params.pieces = *pieces;
    const KernelId kernel{backward ? "DenseSwiGluBackward" : "DenseSwiGluForward",
                          variant_of(*type, activation)};
    return queue.launch(launch_over(params.gate, *pieces, kernel), params);
  }
  Launch launch = launch_over(params.gate, backward ? "SwiGluBackward" : "SwiGluForward");
  launch.kernel.variant = activation;
  queue.launch(launch, params);
}

}  // namespace

void swiglu_forward(const SwiGluArgs& args, Queue queue) { run(args, queue, false); }

void swiglu_backward(const SwiGluArgs& args, Queue queue) { run(args, queue, true); }

}  // namespace kernvet::cuda
