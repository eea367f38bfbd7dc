#include "reference/matrix.h"

#include <cmath>
#include <vector>

#include "reference/number_format.h"
#include "reference/ordered_product.h"

namespace kernvet::reference {

Matrix product(const Matrix& a, const Matrix& b) {
  Matrix result(a.rows(), b.cols());
  multiply_in_order(a.data(), b.data(), result.data(), a.rows(), a.cols(), b.cols());
  return result;
}

Matrix product_nt(const Matrix& a, const Matrix& b) { return product(a, b.transpose()); }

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

Matrix exp_of(const Matrix& a) {
  return a.unaryExpr([](double x) { return std::exp(x); });
}

Matrix load(const TensorView& view) {
  if (view.rank() == 0) return load(view.with_axis(0));
  const Index rows = view.shape.without(-1).elements(), width = view.shape[-1];
  if (view.dtype == DType::f64 && view.is_dense()) {
    return Eigen::Map<const Matrix>(static_cast<const double*>(view.data), rows, width);
  }
  const std::vector<double> values = read_all(view);
  return Eigen::Map<const Matrix>(values.data(), rows, width);
}

void store(const TensorView& view, const Matrix& values) { write_all(view, values.data()); }

Tensor tensor_of(const Shape& shape, const Matrix& values) {
  return Tensor::dense_copy(TensorView::dense(values.data(), DType::f64, shape));
}

void add_to(const TensorView& view, const Matrix& values) {
  auto* first = static_cast<double*>(view.data);
  const Index row_stride = view.strides[0], column_stride = view.strides[1];
  for (Index i = 0; i < values.rows(); ++i) {
    for (Index j = 0; j < values.cols(); ++j) {
      first[i * row_stride + j * column_stride] += values(i, j);
    }
  }
}

}  // namespace kernvet::reference
