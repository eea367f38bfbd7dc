// The matrices of the small kernels.
#pragma once

#include "properties/faults/small_kernels.h"
#include "reference/spec/scaling.h"

namespace kernvet::faults {

// [rows][width]
struct Grid {
  Index rows = 0, width = 0;
  Floats values;

  Grid() = default;
  Grid(Index row_count, Index row_width)
      : rows(row_count), width(row_width), values(rows * width) {}
  explicit Grid(const TensorView& view, float factor = 1);
  float* operator[](Index row) { return values.data() + row * width; }
  const float* operator[](Index row) const { return values.data() + row * width; }
  Grid transposed() const;
};

// to += factor · from
inline void add_scaled(float factor, const float* from, Index n, float* to) {
  for (Index i = 0; i < n; ++i) to[i] += factor * from[i];
}

Grid dequantized(const TensorView& view, const Scaling& scaling, const Variant& variant);
Floats product(const Grid& a, const Grid& b, const Variant& variant);

}  // namespace kernvet::faults
