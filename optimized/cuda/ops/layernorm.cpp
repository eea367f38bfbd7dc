#include "optimized/cuda/ops/layernorm.h"

#include "optimized/cuda/blocks/dense_rows.h"
#include "optimized/cuda/blocks/elementwise.h"
#include "optimized/cuda/blocks/layernorm_params.h"
#include "optimized/limits.h"
#include "reference/spec/checks.h"
#include "support/integers.h"

namespace kernvet::cuda {
namespace {

LayerNormParams params_of(const LayerNormArgs& args) {
  validate(args);
  refuse_f64("layernorm", {&args.x, &args.gamma, &args.beta, &args.d_out, &args.out, &args.mean,
                           &args.rstd, &args.d_x, &args.d_gamma, &args.d_beta});
  return {.x = Matrix::of(args.x),
          .gamma = Matrix::of(args.gamma),
          .beta = Matrix::of(args.beta),
          .d_out = Matrix::of(args.d_out),
          .out = Matrix::of(args.out),
          .mean = Matrix::of(args.mean, 0),
          .rstd = Matrix::of(args.rstd, 0),
          .d_x = Matrix::of(args.d_x),
          .eps = static_cast<float>(args.options.eps),
          .team = team_for(ceil_div(args.x.shape[-1], 2 * kRun)),
          .dense_team = dense_forward_team(Matrix::of(args.x))};
}

std::optional<int> dense_variant_of(const LayerNormParams& p) {
  if (!p.gamma) return std::nullopt;
  return dense_variant({&p.x, &p.gamma, &p.beta, &p.d_out, &p.out, &p.d_x}, {&p.mean, &p.rstd});
}

}  // namespace

void layernorm_forward(const LayerNormArgs& args, Queue queue) {
  const LayerNormParams params = params_of(args);
  Checks("layernorm").present("out", args.out);
  if (const auto variant = dense_variant_of(params)) {
    return queue.launch(dense_forward_launch({"DenseLayerNormForward", *variant}, params.x),
                        params);
  }
  queue.launch({{"LayerNormForward"},
                ceil_div(params.x.rows.size, kRowThreads / params.team),
                kRowThreads,
                4 * kWarp},
               params);
}

void layernorm_backward(const LayerNormArgs& args, Queue queue) {
  constexpr Index kMostParts = 1024;
  LayerNormParams params = params_of(args);
  const Checks check("layernorm backward");
  check.present("d_out", args.d_out);
  check.present("mean", args.mean);
  check.present("rstd", args.rstd);
  const Index width = params.x.columns.size,
              parts = std::min(ceil_div(params.x.rows.size, 8), kMostParts);
  const int threads = std::max(params.team, kWarp);
  const int sums = 2 * round_up(std::min<Index>(width, LayerNormParams::kSlab), threads * kRun);
  for (Matrix* each : {&params.d_gamma_parts, &params.d_beta_parts})
    *each =
        Matrix::of(TensorView::dense(queue.take_floats(parts * width), DType::f32, {parts, width}));
  const std::optional<int> dense = dense_variant_of(params);
  queue.launch(dense ? dense_backward_launch({"DenseLayerNormBackward", *dense}, params.x, parts)
                     : Launch{{"LayerNormBackward"},
                              parts * ceil_div(width, LayerNormParams::kSlab),
                              threads,
                              4 * (kWarp + sums)},
               params);
  if (args.d_gamma) sum_columns({params.d_gamma_parts}, Matrix::of(args.d_gamma), queue);
  if (args.d_beta) sum_columns({params.d_beta_parts}, Matrix::of(args.d_beta), queue);
}

}  // namespace kernvet::cuda
