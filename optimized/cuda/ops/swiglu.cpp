#include "optimized/cuda/ops/swiglu.h"

#include <cmath>

#include "optimized/cuda/blocks/elementwise.h"
#include "optimized/limits.h"
#include "reference/spec/checks.h"

namespace kernvet::cuda {
namespace {

void run(const SwiGluArgs& args, const Queue& queue, bool backward) {
  validate(args);
  refuse_f64("swiglu", {&args.gate, &args.up, &args.d_out, &args.out, &args.d_gate, &args.d_up});
  Checks("swiglu").present(backward ? "d_out" : "out", backward ? args.d_out : args.out);
  const SwiGluParams params{
      Matrix::of(args.gate),
      Matrix::of(args.up),
      Matrix::of(args.d_out),
      Matrix::of(args.out),
      Matrix::of(args.d_gate),
      Matrix::of(args.d_up),
      static_cast<float>(args.options.alpha),
      args.options.limit > 0 ? static_cast<float>(args.options.limit) : HUGE_VALF,
      static_cast<float>(args.options.up_offset)};
  Launch launch = launch_over(params.gate, backward ? "SwiGluBackward" : "SwiGluForward");
  launch.kernel.variant = static_cast<int>(args.options.activation);
  queue.launch(launch, params);
}

}  // namespace

void swiglu_forward(const SwiGluArgs& args, Queue queue) { run(args, queue, false); }

void swiglu_backward(const SwiGluArgs& args, Queue queue) { run(args, queue, true); }

}  // namespace kernvet::cuda
