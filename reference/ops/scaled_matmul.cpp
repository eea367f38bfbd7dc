#include "reference/ops/scaled_matmul.h"

#include "reference/bounds/products.h"
#include "reference/numerics/fp4.h"
#include "reference/numerics/number_format.h"
#include "reference/numerics/scaling.h"

namespace kernvet::reference {

// out = alpha · a_global_scale · b_global_scale · dequantize(a) dequantize(b)ᵀ
std::vector<Sheet> scaled_matmul_sheets(const ScaledMatmulArgs& args, const Precision& precision) {
  const ScaledMatmulProblem problem = validate(args);
  const Tensor a_codes = unpacked(args.a), b_codes = unpacked(args.b);
  double factor = args.options.alpha,
         roundings = 0;  // each global scale is folded in by one product
  for (const TensorView& global : {args.a_global_scale, args.b_global_scale}) {
    if (!global) continue;
    factor *= read_all(global)[0];
    ++roundings;
  }
  const auto multiply = [=](const Indices& rows, const Indices& columns) {
    const Matrix a = factor * Dequantized{a_codes, problem.a}.of_rows(rows),
                 b = Dequantized{b_codes, problem.b}.of_rows(columns);
    Product result = matmul(a, transposed(b), precision);
    result.error.drift += roundings * precision.roundoff() * result.value.abs();
    return Expectations{{"out", expect(result)}};
  };
  return {{{{"out", problem.out_shape}},
           args.a.shape[0],
           args.b.shape[0],
           false,
           problem.depth,
           multiply}};
}

Expectations scaled_matmul(const ScaledMatmulArgs& args, const Precision& precision) {
  return assembled(scaled_matmul_sheets(args, precision));
}

}  // namespace kernvet::reference
