// Float64 matrices for the reference. `*` is elementwise, as in the equations; matrix products are
// named functions.
#pragma once

#include <Eigen/Core>

#include <limits>

#include "reference/numerics/indices.h"
#include "reference/numerics/ordered_product.h"
#include "reference/spec/tensor.h"

namespace kernvet::reference {

using Matrix = Eigen::Array<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Column = Eigen::ArrayXd;  // one value per row

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// These refer to their argument.
Operand as_is(const Matrix& b);
Operand transposed(const Matrix& b);

Matrix product(const Matrix& a, const Operand& b);
Matrix product(const Matrix& a, const Matrix& b);     // a b
Matrix product_nt(const Matrix& a, const Matrix& b);  // a bᵀ
Matrix product_tn(const Matrix& a, const Matrix& b);  // aᵀ b

Column row_sums(const Matrix& a);
Matrix column_sums(const Matrix& a);                  // [1, columns]
Matrix across(const Column& column, Index width);     // each row's value, repeated
Matrix down(const Matrix& row, Index height);         // one row, repeated
Matrix columns_of(Matrix a, const Indices& columns);  // ascending
Matrix exp_of(const Matrix& a);                       // exact at -inf, which Eigen's is not

// A tensor [..., width] is a matrix of its rows.
Matrix load(const TensorView& view);
Matrix load(const TensorView& view, const Indices& rows);
Matrix load(const TensorView& view, const Indices& rows, const Indices& columns);
void store(const TensorView& view, const Matrix& values);
Tensor tensor_of(const Shape& shape, const Matrix& values);
// To these rows of a float64 view with two axes. Elements that a stride of 0 merges are summed.
void add_to(const TensorView& view, const Indices& rows, const Matrix& values);

}  // namespace kernvet::reference
