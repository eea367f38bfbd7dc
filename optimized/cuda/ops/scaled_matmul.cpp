#include "optimized/cuda/ops/scaled_matmul.h"

#include "optimized/limits.h"
#include "reference/spec/checks.h"

namespace kernvet::cuda {

GemmPath scaled_matmul(const ScaledMatmulArgs& args, Queue queue) {
  const ScaledMatmulProblem problem = validate(args, Memory::device);
  Checks("scaled_matmul").present("out", args.out);
  refuse_f64("scaled_matmul", {&args.a_scale, &args.b_scale, &args.out});
  return gemm({.a = ScaledMatrix::of(args.a, problem.a),
               .b = ScaledMatrix::of(args.b, problem.b),
               .c = Matrix::of(args.out),
               .alpha = args.options.alpha},
              queue);
}

}  // namespace kernvet::cuda
