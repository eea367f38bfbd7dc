#include "optimized/cuda/ops/cross_entropy.h"

#include "optimized/cuda/blocks/cross_entropy_params.h"
#include "optimized/cuda/blocks/elementwise.h"
#include "optimized/limits.h"
#include "reference/spec/checks.h"
#include "support/integers.h"

namespace kernvet::cuda {
namespace {

CrossEntropyParams params_of(const CrossEntropyArgs& args) {
  validate(args, Memory::device);
  refuse_f64("cross_entropy", {&args.logits, &args.d_out, &args.out, &args.lse, &args.d_logits});
  const CrossEntropyOptions& options = args.options;
  refuse_softcap_beyond_f32("cross_entropy", options.softcap);
  return {.logits = Matrix::of(args.logits),
          .target = Matrix::of(args.target, 0),
          .lse = Matrix::of(args.lse, 0),
          .d_out = Matrix::of(args.d_out, 0),
          .d_logits = Matrix::of(args.d_logits),
          .ignore_index = options.ignore_index,
          .smoothing = static_cast<float>(options.label_smoothing),
          .softcap = static_cast<float>(options.softcap),
          .z_loss = static_cast<float>(options.z_loss),
          .is_mean = options.reduction == Reduction::mean,
          .is_reduced = options.reduction != Reduction::none,
          .team = team_for(ceil_div(args.logits.shape[-1], 2 * kRun))};
}

constexpr Launch kOverAllLosses{{"CrossEntropyTotal"}, 1, kRowThreads, 4 * kWarp};

}  // namespace

void cross_entropy_forward(const CrossEntropyArgs& args, Queue queue) {
  CrossEntropyParams params = params_of(args);
  Checks("cross_entropy").present("out", args.out);
  const Index rows = params.logits.rows.size;
  params.losses = Matrix::of(
      params.is_reduced ? TensorView::dense(queue.take_floats(rows), DType::f32, {rows}) : args.out,
      0);
  queue.launch(
      {{"CrossEntropyForward"}, ceil_div(rows, kRowThreads / params.team), kRowThreads, 4 * kWarp},
      params);
  if (!params.is_reduced) return;
  params.total = Matrix::of(args.out, 0);
  queue.launch(kOverAllLosses, params);
}

void cross_entropy_backward(const CrossEntropyArgs& args, Queue queue) {
  CrossEntropyParams params = params_of(args);
  const Checks check("cross_entropy backward");
  check.present("d_out", args.d_out);
  check.present("lse", args.lse);
  if (!args.d_logits) return;
  if (params.is_mean) {
    params.divisor = queue.take_floats(1);
    queue.launch(kOverAllLosses, params);
  }
  queue.launch(launch_over(params.logits, "CrossEntropyBackward"), params);
}

}  // namespace kernvet::cuda
