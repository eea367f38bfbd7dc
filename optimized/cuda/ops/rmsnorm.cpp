#include "optimized/cuda/ops/rmsnorm.h"

#include "optimized/cuda/blocks/dense_rows.h"
#include "optimized/cuda/blocks/elementwise.h"
#include "optimized/limits.h"
#include "reference/spec/checks.h"
#include "support/integers.h"

namespace kernvet::cuda {
namespace {

constexpr Index kMostGammaParts = 1024;

RmsNormParams params_of(const RmsNormArgs& args) {
  validate(args);
  refuse_f64("rmsnorm",
             {&args.x, &args.gamma, &args.d_out, &args.out, &args.rstd, &args.d_x, &args.d_gamma,
              &args.residual, &args.d_residual_out, &args.residual_out, &args.d_residual});
  return {.x = Matrix::of(args.x),
          .gamma = Matrix::of(args.gamma),
          .d_out = Matrix::of(args.d_out),
          .out = Matrix::of(args.out),
          .rstd = Matrix::of(args.rstd, 0),
          .d_x = Matrix::of(args.d_x),
          .residual = Matrix::of(args.residual),
          .d_residual_out = Matrix::of(args.d_residual_out),
          .residual_out = Matrix::of(args.residual_out),
          .d_residual = Matrix::of(args.d_residual),
          .eps = static_cast<float>(args.options.eps),
          .gamma_offset = static_cast<float>(args.options.gamma_offset),
          .team = team_for(ceil_div(args.x.shape[-1], 2 * kRun)),
          .dense_team = dense_forward_team(Matrix::of(args.x))};
}

std::optional<int> dense_variant_of(const RmsNormParams& p) {
  return dense_variant({&p.x, &p.gamma, &p.d_out, &p.out, &p.d_x, &p.residual, &p.d_residual_out,
                        &p.residual_out, &p.d_residual},
                       {&p.rstd}, static_cast<bool>(p.residual));
}

}  // namespace

void rmsnorm_forward(const RmsNormArgs& args, Queue queue) {
  const RmsNormParams params = params_of(args);
  Checks("rmsnorm").present("out", args.out);
  if (const auto variant = dense_variant_of(params)) {
    return queue.launch(dense_forward_launch({"DenseRmsNormForward", *variant}, params.x), params);
  }
  queue.launch({{"RmsNormForward", args.residual ? 1 : 0},
                ceil_div(params.x.rows.size, kRowThreads / params.team),
                kRowThreads,
                4 * kWarp},
               params);
}

void rmsnorm_backward(const RmsNormArgs& args, Queue queue) {
  RmsNormParams params = params_of(args);
  Checks("rmsnorm backward").present("d_out", args.d_out);
  Checks("rmsnorm backward").present("rstd", args.rstd);
  const Index width = params.x.columns.size,
              parts = std::min(ceil_div(params.x.rows.size, 8), kMostGammaParts);
  const int threads = std::max(params.team, kWarp);
  const int sums = round_up(std::min<Index>(width, RmsNormParams::kSlab), threads * kRun);
  params.d_gamma_parts =
      Matrix::of(TensorView::dense(queue.take_floats(parts * width), DType::f32, {parts, width}));
  const std::optional<int> dense = dense_variant_of(params);
  queue.launch(dense ? dense_backward_launch({"DenseRmsNormBackward", *dense}, params.x, parts)
                     : Launch{{"RmsNormBackward", args.residual ? 1 : 0},
                              parts * ceil_div(width, RmsNormParams::kSlab),
                              threads,
                              4 * (kWarp + sums)},
               params);
  if (args.d_gamma) sum_columns({params.d_gamma_parts}, Matrix::of(args.d_gamma), queue);
}

}  // namespace kernvet::cuda
