#include "optimized/cuda/ops/scaled_matmul.h"

#include "optimized/cuda/blocks/row_params.h"
#include "optimized/limits.h"
#include "reference/spec/checks.h"
#include "support/integers.h"

namespace kernvet::cuda {
namespace {

// FP4 codes are widened to E4M3, and a global scale is folded into the others, in the workspace.
ScaledMatrix widened(TensorView codes, Scaling scaling, const TensorView& global_scale,
                     Queue& queue) {
  const auto widen = [&](const TensorView& from, DType type, const Shape& shape,
                         const void* factor) {
    auto* to = static_cast<char*>(queue.take(shape.elements() * size_of(type)).data);
    const WidenParams params{Strided::of(from), to, static_cast<const float*>(factor),
                             from.shape[0], small_size(from.shape[1], "K")};
    queue.launch({{"Widen"}, ceil_div(from.elements(), kRowThreads), kRowThreads}, params);
    return TensorView::dense(to, type, shape);
  };
  if (codes.dtype == DType::e2m1)
    codes = widen(codes, DType::e4m3, codes.shape.with(1, 2 * codes.shape[1]), nullptr);
  if (global_scale)
    scaling.scale = widen(scaling.scale, DType::f32, scaling.scale.shape, global_scale.data);
  return ScaledMatrix::of(codes, scaling);
}

}  // namespace

GemmPath scaled_matmul(const ScaledMatmulArgs& args, Queue queue) {
  const ScaledMatmulProblem problem = validate(args, Memory::device);
  Checks("scaled_matmul").present("out", args.out);
  refuse_f64("scaled_matmul",
             {&args.a_scale, &args.b_scale, &args.out, &args.a_global_scale, &args.b_global_scale});
  GemmPath path = GemmPath::none;
  const auto steps = [&](Queue on) {
    const GemmParams params{.a = widened(args.a, problem.a, args.a_global_scale, on),
                            .b = widened(args.b, problem.b, args.b_global_scale, on),
                            .c = Matrix::of(args.out),
                            .alpha = args.options.alpha};
    path = gemm(params, on);
  };
  queue.rehearse(steps);
  steps(queue);
  return path;
}

}  // namespace kernvet::cuda
