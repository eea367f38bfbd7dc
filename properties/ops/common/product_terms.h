#pragma once

#include <vector>

#include "reference/bounds/terms.h"
#include "reference/spec/scaling.h"

namespace kernvet {

// A tensor [...,width] as rows, dequantized. It refers to the tensor, and reads it on demand.
class Factor {
 public:
  explicit Factor(const TensorView& view, const Scaling& scaling = {});

  Factor transposed() const;
  Index columns() const { return transposed_ ? row_starts_.elements() : view_.shape[-1]; }
  double operator()(Index row, Index column) const;

 private:
  TensorView view_;
  Scaling scaling_;
  Shape row_starts_;
  bool transposed_ = false;
};

// The terms of (a bᵀ)[row, column], for elements at `positions` of an output of this shape.
std::vector<reference::Terms> product_terms(const Factor& a, const Factor& b, const Shape& shape,
                                            const std::vector<Shape>& positions);

}  // namespace kernvet
