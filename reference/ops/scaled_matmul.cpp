#include "reference/ops/scaled_matmul.h"

#include "reference/bounds/products.h"
#include "reference/numerics/scaling.h"

namespace kernvet::reference {

// out = alpha · dequantize(a) dequantize(b)ᵀ
std::vector<Sheet> scaled_matmul_sheets(const ScaledMatmulArgs& args, const Precision& precision) {
  const ScaledMatmulProblem problem = validate(args);
  const Dequantized all_a{args.a, problem.a}, all_b{args.b, problem.b};
  const auto multiply = [=](const Indices& rows, const Indices& columns) {
    const Matrix a = args.options.alpha * all_a.of_rows(rows), b = all_b.of_rows(columns);
    return Expectations{{"out", expect(matmul(a, transposed(b), precision))}};
  };
  return {
      {{{"out", problem.out_shape}}, all_a.rows(), all_b.rows(), false, all_a.columns(), multiply}};
}

Expectations scaled_matmul(const ScaledMatmulArgs& args, const Precision& precision) {
  return assembled(scaled_matmul_sheets(args, precision));
}

}  // namespace kernvet::reference
