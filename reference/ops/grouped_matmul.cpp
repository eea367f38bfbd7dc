// For the rows of group g, from offsets[g] to offsets[g+1]:
// out = x weight[g]ᵀ          d_x = d_out weight[g]          d_weight[g] = d_outᵀ x
#include "reference/ops/grouped_matmul.h"

#include <algorithm>
#include <numeric>

#include "reference/bounds/products.h"
#include "reference/numerics/scaling.h"

namespace kernvet::reference {
namespace {

using OfGroup = std::function<Product(Index group, const Indices& rows, const Indices& columns)>;

// An output whose rows fall into groups at `starts`, each of them a product of its own.
Sheet sheet_by_groups(const std::string& name, const Shape& shape, const Indices& starts,
                      Index depth, const OfGroup& product) {
  const auto in_groups = [=](const Indices& rows, const Indices& columns) {
    const Matrix zeros = Matrix::Zero(std::ssize(rows), std::ssize(columns));
    Matrix value = zeros;
    Error error{zeros, zeros};
    for (auto first = rows.begin(); first != rows.end();) {
      const auto next_start = std::ranges::upper_bound(starts, *first);
      const auto end = std::lower_bound(first, rows.end(), *next_start);
      const Product part = product(next_start - starts.begin() - 1, {first, end}, columns);
      value.middleRows(first - rows.begin(), end - first) = part.value;
      error.variance.middleRows(first - rows.begin(), end - first) = part.error.variance;
      error.drift.middleRows(first - rows.begin(), end - first) = part.error.drift;
      first = end;
    }
    return Expectations{{name, expect(value, error)}};
  };
  return {{{name, shape}}, starts.back(), shape[-1], false, depth, in_groups};
}

}  // namespace

std::vector<Sheet> grouped_matmul_sheets(const GroupedMatmulArgs& args,
                                         const Precision& precision) {
  const GroupedMatmulProblem problem = validate(args);
  const Index groups = args.weight.shape[0], outputs = args.weight.shape[1],
              inputs = args.weight.shape[2];
  Indices starts, weight_starts;
  Index longest = 0;
  for (Index g = 0; g <= groups; ++g) {
    longest = std::max(longest, g == 0 ? 0 : group_start(args, g) - starts.back());
    starts.push_back(group_start(args, g));
    weight_starts.push_back(g * outputs);
  }
  const Dequantized x{args.x, problem.x}, d_out{args.d_out, problem.d_out};
  const auto weight = [=](Index g) { return Dequantized{args.weight.at(0, g), problem.weight(g)}; };

  std::vector<Sheet> sheets{sheet_by_groups(
      "out", problem.out_shape, starts, inputs,
      [=](Index g, const Indices& rows, const Indices& columns) {
        return matmul(x.of_rows(rows), transposed(weight(g).of_rows(columns)), precision);
      })};
  if (!args.d_out) return sheets;
  sheets.push_back(sheet_by_groups("d_x", args.x.shape, starts, outputs,
                                   [=](Index g, const Indices& rows, const Indices& columns) {
                                     return matmul(d_out.of_rows(rows),
                                                   as_is(weight(g).of_columns(columns)), precision);
                                   }));
  sheets.push_back(sheet_by_groups("d_weight", args.weight.shape, weight_starts, longest,
                                   [=](Index g, Indices rows, const Indices& columns) {
                                     for (Index& row : rows) row -= weight_starts[g];
                                     Indices tokens(starts[g + 1] - starts[g]);
                                     std::iota(tokens.begin(), tokens.end(), starts[g]);
                                     return matmul(d_out.part(tokens, rows).transpose(),
                                                   as_is(x.part(tokens, columns)), precision);
                                   }));
  return sheets;
}

Expectations grouped_matmul(const GroupedMatmulArgs& args, const Precision& precision) {
  return assembled(grouped_matmul_sheets(args, precision));
}

}  // namespace kernvet::reference
