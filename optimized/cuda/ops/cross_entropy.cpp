#include "optimized/cuda/ops/cross_entropy.h"

#include <algorithm>

#include "optimized/cuda/blocks/cross_entropy_params.h"
#include "optimized/cuda/blocks/dense_rows.h"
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
          .smoothing_of_each = static_cast<float>(options.label_smoothing /
                                                  static_cast<double>(args.logits.shape[-1])),
          .is_mean = options.reduction == Reduction::mean,
          .is_reduced = options.reduction != Reduction::none,
          .team = team_for(ceil_div(args.logits.shape[-1], 2 * kRun))};
}

// A soft-cap's tanh costs more than the dense path saves.
std::optional<int> dense_type_of(const CrossEntropyParams& p) {
  const auto has_one_stride = [](const Matrix* each) { return each->rows.splits == 0; };
  if (p.softcap > 0 ||
      !std::ranges::all_of(std::array{&p.target, &p.lse, &p.d_out}, has_one_stride))
    return std::nullopt;
  return dense_type({&p.logits, &p.d_logits});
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
  const std::optional<int> type = dense_type_of(params);
  if (type) params.team = dense_forward_team(params.logits).value;
  const KernelId kernel =
      type ? KernelId{"DenseCrossEntropyForward", *type} : KernelId{"CrossEntropyForward"};
  queue.launch({kernel, ceil_div(rows, kRowThreads / params.team), kRowThreads, 4 * kWarp}, params);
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
  const std::optional<int> type = dense_type_of(params);
  if (const std::optional<Pieces> pieces = pieces_of(params.logits); type && pieces) {
    params.pieces = *pieces;
    return queue.launch(launch_over(params.logits, *pieces, {"DenseCrossEntropyBackward", *type}),
                        params);
  }
  queue.launch(launch_over(params.logits, "CrossEntropyBackward"), params);
}

}  // namespace kernvet::cuda
