#include "optimized/cpu/ops/scaled_matmul.h"

#include "optimized/cpu/blocks/gemm.h"
#include "reference/spec/checks.h"

namespace kernvet::cpu {

void scaled_matmul(const ScaledMatmulArgs& args, Workspace& workspace) {
  const ScaledMatmulProblem problem = validate(args);
  Checks("scaled_matmul").present("out", args.out);
  refuse_f64("scaled_matmul",
             {&args.a_scale, &args.b_scale, &args.out, &args.a_global_scale, &args.b_global_scale});
  double alpha = args.options.alpha;
  for (const TensorView* global : {&args.a_global_scale, &args.b_global_scale}) {
    if (*global) alpha *= *static_cast<const float*>(global->data);
  }
  gemm({.a = MatrixView(args.a, 1, problem.a),
        .b = MatrixView(args.b, 1, problem.b).transposed(),
        .c = MatrixView(args.out),
        .alpha = alpha},
       workspace);
}

}  // namespace kernvet::cpu
