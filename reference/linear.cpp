#include "reference/linear.h"

#include "reference/linear_allowance.h"
#include "reference/scaling.h"

namespace kernvet::reference {

// out = x weightᵀ + bias
// d_x = d_out weight          d_weight = d_outᵀ x          d_bias = Σ_rows d_out
Expectations linear(const LinearArgs& args, const Precision& precision) {
  const LinearProblem problem = validate(args);
  const Matrix x = dequantize(args.x, problem.x), weight = dequantize(args.weight, problem.weight);
  Matrix out = product_nt(x, weight);
  Error out_error = matmul_error(x, weight.transpose(), out, precision);
  if (args.bias) {
    const Matrix bias = down(load(args.bias), x.rows());
    out_error = with_bias(out_error, out, bias, x.cols(), precision);
    out += bias;
  }
  Expectations result{{"out", expect(problem.out_shape, out, out_error)}};
  if (!args.d_out) return result;

  const auto expect_product = [&](const Shape& shape, const Matrix& a, const Matrix& b) {
    const Matrix total = product(a, b);
    return expect(shape, total, matmul_error(a, b, total, precision));
  };
  const Matrix d_out = dequantize(args.d_out, problem.d_out);
  result["d_x"] = expect_product(args.x.shape, d_out, weight);
  result["d_weight"] = expect_product(args.weight.shape, d_out.transpose(), x);
  if (args.bias)
    result["d_bias"] = expect_product(args.bias.shape, Matrix::Ones(1, x.rows()), d_out);
  return result;
}

}  // namespace kernvet::reference
