#include "optimized/cpu/ops/linear.h"

#include "optimized/cpu/blocks/gemm.h"
#include "reference/spec/checks.h"

namespace kernvet::cpu {
namespace {

LinearProblem accept(const LinearArgs& args) {
  const LinearProblem problem = validate(args);
  refuse_f64(args);
  return problem;
}

}  // namespace

void linear_forward(const LinearArgs& args, Workspace& workspace) {
  const LinearProblem problem = accept(args);
  Checks("linear").present("out", args.out);
  gemm({.a = MatrixView(args.x, 1, problem.x),
        .b = MatrixView(args.weight, 1, problem.weight).transposed(),
        .c = MatrixView(args.out),
        .bias = MatrixView(args.bias)},
       workspace);
}

void linear_backward(const LinearArgs& args, Workspace& workspace) {
  const LinearProblem problem = accept(args);
  Checks("linear backward").present("d_out", args.d_out);
  linear_gradients({.x = MatrixView(args.x, 1, problem.x),
                    .weight = MatrixView(args.weight, 1, problem.weight),
                    .d_out = MatrixView(args.d_out, 1, problem.d_out),
                    .d_x = MatrixView(args.d_x),
                    .d_weight = MatrixView(args.d_weight),
                    .d_bias = MatrixView(args.d_bias)},
                   workspace);
}

}  // namespace kernvet::cpu
