#include "reference/ops/linear.h"

#include "reference/bounds/products.h"
#include "reference/numerics/scaling.h"

namespace kernvet::reference {

// out = x weightᵀ + bias
// d_x = d_out weight          d_weight = d_outᵀ x          d_bias = Σ_rows d_out
std::vector<Sheet> linear_sheets(const LinearArgs& args, const Precision& precision) {
  const LinearProblem problem = validate(args);
  const Dequantized x{args.x, problem.x}, weight{args.weight, problem.weight};
  const Index tokens = x.rows(), inputs = x.columns(), outputs = weight.rows();

  const auto forward = [=](const Indices& rows, const Indices& columns) {
    Product out = matmul(x.of_rows(rows), transposed(weight.of_rows(columns)), precision);
    if (args.bias) out = std::move(out) + load(args.bias, {0}, columns);
    return Expectations{{"out", expect(out)}};
  };
  std::vector<Sheet> sheets{
      {{{"out", problem.out_shape}}, tokens, outputs, false, inputs, forward}};
  if (!args.d_out) return sheets;

  using Factor = std::function<Matrix(const Indices&)>;
  const auto add_product = [&](const std::string& name, const Shape& shape, Index depth,
                               const Factor& rows_of_a, const Factor& columns_of_b) {
    const auto backward = [=](const Indices& rows, const Indices& columns) {
      return Expectations{
          {name, expect(matmul(rows_of_a(rows), as_is(columns_of_b(columns)), precision))}};
    };
    sheets.push_back(
        {{{name, shape}}, shape.without(-1).elements(), shape[-1], false, depth, backward});
  };
  const Dequantized d_out{args.d_out, problem.d_out};
  add_product(
      "d_x", args.x.shape, outputs, [=](const Indices& rows) { return d_out.of_rows(rows); },
      [=](const Indices& columns) { return weight.of_columns(columns); });
  add_product(
      "d_weight", args.weight.shape, tokens,
      [=](const Indices& rows) -> Matrix { return d_out.of_columns(rows).transpose(); },
      [=](const Indices& columns) { return x.of_columns(columns); });
  if (args.bias) {
    add_product(
        "d_bias", args.bias.shape, tokens,
        [=](const Indices&) -> Matrix { return Matrix::Ones(1, tokens); },
        [=](const Indices& columns) { return d_out.of_columns(columns); });
  }
  return sheets;
}

Expectations linear(const LinearArgs& args, const Precision& precision) {
  return assembled(linear_sheets(args, precision));
}

}  // namespace kernvet::reference
