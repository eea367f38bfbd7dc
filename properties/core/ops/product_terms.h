#pragma once

#include <vector>

#include "reference/spec/scaling.h"
#include "reference/terms.h"

namespace kernvet {

// A tensor [...,width] as float64 rows, dequantized.
class Factor {
 public:
  explicit Factor(const TensorView& view, const Scaling& scaling = {});

  Factor transposed() const;
  Index columns() const { return view_.shape[1]; }
  double operator()(Index row, Index column) const { return read_real(view_, {row, column}); }

 private:
  Tensor view_;
};

// The terms of (a bᵀ)[row, column], for elements at `positions` of an output of this shape.
std::vector<reference::Terms> product_terms(const Factor& a, const Factor& b, const Shape& shape,
                                            const std::vector<Shape>& positions);

}  // namespace kernvet
