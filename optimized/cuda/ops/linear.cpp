#include "optimized/cuda/ops/linear.h"

#include "optimized/limits.h"
#include "reference/spec/checks.h"

namespace kernvet::cuda {

GemmPath linear_forward(const LinearArgs& args, Queue queue) {
  const LinearProblem problem = validate(args, Memory::device);
  refuse_f64(args);
  Checks("linear").present("out", args.out);
  return gemm({.a = ScaledMatrix::of(args.x, problem.x),
               .b = ScaledMatrix::of(args.weight, problem.weight),
               .c = Matrix::of(args.out),
               .bias = Matrix::of(args.bias)},
              queue);
}

GradientPaths linear_backward(const LinearArgs& args, Queue queue) {
  const LinearProblem problem = validate(args, Memory::device);
  refuse_f64(args);
  Checks("linear backward").present("d_out", args.d_out);
  return linear_gradients({.x = ScaledMatrix::of(args.x, problem.x),
                           .weight = ScaledMatrix::of(args.weight, problem.weight),
                           .d_out = ScaledMatrix::of(args.d_out, problem.d_out),
                           .d_x = Matrix::of(args.d_x),
                           .d_weight = Matrix::of(args.d_weight),
                           .d_bias = Matrix::of(args.d_bias)},
                          queue);
}

}  // namespace kernvet::cuda
