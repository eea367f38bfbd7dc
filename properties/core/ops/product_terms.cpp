#include "properties/core/ops/product_terms.h"

#include "reference/number_format.h"

namespace kernvet {

Factor::Factor(const TensorView& view, const Scaling& scaling)
    : view_(reference::converted(view, DType::f64)) {
  const Index width = view.shape[-1];
  view_ = view_.viewed_as(
      TensorView::dense(view_.data, DType::f64, {view.shape.without(-1).elements(), width}));
  for (Index i = 0; scaling.scale && i < view_.elements(); ++i) {
    view_.as<double>()[i] *= read_real(
        scaling.scale, {i / width / scaling.block.rows, i % width / scaling.block.columns});
  }
}

Factor Factor::transposed() const {
  Factor result = *this;
  result.view_ = view_.viewed_as(view_.transposed(0, 1));
  return result;
}

std::vector<reference::Terms> product_terms(const Factor& a, const Factor& b, const Shape& shape,
                                            const std::vector<Shape>& positions) {
  const Shape row_strides = shape.without(-1).dense_strides();
  std::vector<reference::Terms> all;
  for (const Shape& position : positions) {
    Index row = 0;
    for (int axis = 0; axis < row_strides.rank(); ++axis) row += position[axis] * row_strides[axis];
    reference::Terms& terms = all.emplace_back();
    for (Index k = 0; k < a.columns(); ++k) terms.values.push_back(a(row, k) * b(position[-1], k));
  }
  return all;
}

}  // namespace kernvet
