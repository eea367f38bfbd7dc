#include "properties/ops/common/product_terms.h"

#include "reference/numerics/number_format.h"

namespace kernvet {

Factor::Factor(const TensorView& view, const Scaling& scaling)
    : view_(view), scaling_(scaling), row_starts_(view.shape.with(-1, 1)) {}

Factor Factor::transposed() const {
  Factor result = *this;
  result.transposed_ = !transposed_;
  return result;
}

double Factor::operator()(Index row, Index column) const {
  if (transposed_) std::swap(row, column);
  const double value = reference::read_element(
      view_.dtype, view_.address(row_starts_.position_of(row).with(-1, column)));
  if (!scaling_.scale) return value;
  return value *
         read_real(scaling_.scale, {row / scaling_.block.rows, column / scaling_.block.columns});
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
