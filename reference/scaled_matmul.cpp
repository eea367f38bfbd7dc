#include "reference/scaled_matmul.h"

#include "reference/linear_allowance.h"
#include "reference/scaling.h"

namespace kernvet::reference {

// out = alpha · dequantize(a) dequantize(b)ᵀ
Expectations scaled_matmul(const ScaledMatmulArgs& args, const Precision& precision) {
  const ScaledMatmulProblem problem = validate(args);
  const Matrix a = args.options.alpha * dequantize(args.a, problem.a);
  const Matrix b = dequantize(args.b, problem.b).transpose();
  const Matrix out = product(a, b);
  return {{"out", expect(problem.out_shape, out, matmul_error(a, b, out, precision))}};
}

}  // namespace kernvet::reference
