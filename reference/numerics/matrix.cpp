#include "reference/numerics/matrix.h"

#include <cmath>

#include "reference/numerics/number_format.h"

namespace kernvet::reference {

Operand as_is(const Matrix& b) { return {b.data(), b.rows(), b.cols(), b.cols(), 1}; }

Operand transposed(const Matrix& b) { return {b.data(), b.cols(), b.rows(), 1, b.cols()}; }

Matrix product(const Matrix& a, const Operand& b) {
  Matrix result(a.rows(), b.columns);
  multiply_in_order(a.data(), a.rows(), b, result.data());
  return result;
}

Matrix product(const Matrix& a, const Matrix& b) { return product(a, as_is(b)); }

Matrix product_nt(const Matrix& a, const Matrix& b) { return product(a, transposed(b)); }

Matrix product_tn(const Matrix& a, const Matrix& b) { return product(a.transpose(), b); }

Column row_sums(const Matrix& a) { return a.rowwise().sum(); }

Matrix column_sums(const Matrix& a) {
  Matrix sums = Matrix::Zero(1, a.cols());
  for (Index i = 0; i < a.rows(); ++i) sums += a.row(i);
  return sums;
}

Matrix across(const Column& column, Index width) {
  Matrix result(column.size(), width);
  for (Index i = 0; i < column.size(); ++i) result.row(i) = column(i);
  return result;
}

Matrix down(const Matrix& row, Index height) {
  Matrix result(height, row.cols());
  for (Index i = 0; i < height; ++i) result.row(i) = row;
  return result;
}

Matrix columns_of(Matrix a, const Indices& columns) {
  if (std::ssize(columns) == a.cols()) return a;
  return a(Eigen::seqN(0, a.rows()), columns);
}

Matrix exp_of(const Matrix& a) {
  return a.unaryExpr([](double x) { return std::exp(x); });
}

Matrix load(const TensorView& view) {
  if (view.rank() == 0) return load(view.with_axis(0));
  return load(view, indices_below(view.shape.without(-1).elements()));
}

Matrix load(const TensorView& view, const Indices& rows) {
  return load(view, rows, indices_below(view.shape[-1]));
}

Matrix load(const TensorView& view, const Indices& rows, const Indices& columns) {
  Matrix values(std::ssize(rows), std::ssize(columns));
  const Shape row_starts = view.shape.with(-1, 1);
  for (Index i = 0; i < values.rows() && !columns.empty(); ++i) {
    read_chosen(view.dtype, view.address(row_starts.position_of(rows[i])), view.strides[-1],
                columns, &values(i, 0));
  }
  return values;
}

void store(const TensorView& view, const Matrix& values) { write_all(view, values.data()); }

Tensor tensor_of(const Shape& shape, const Matrix& values) {
  return Tensor::dense_copy(TensorView::dense(values.data(), DType::f64, shape));
}

void add_to(const TensorView& view, const Indices& rows, const Matrix& values) {
  auto* first = static_cast<double*>(view.data);
  const Index row_stride = view.strides[0], column_stride = view.strides[1];
  for (Index i = 0; i < values.rows(); ++i) {
    for (Index j = 0; j < values.cols(); ++j) {
      first[rows[i] * row_stride + j * column_stride] += values(i, j);
    }
  }
}

}  // namespace kernvet::reference
