#pragma once

#include "reference/numerics/matrix.h"
#include "reference/spec/scaling.h"

namespace kernvet::reference {

// The scale of each of these elements.
Matrix scales_at(const Scaling& scaling, const Indices& rows, const Indices& columns);

// A tensor [...,width] as a matrix of code · scale, or just of its values if there is no scale.
struct Dequantized {
  TensorView codes;
  Scaling scaling;

  Index rows() const { return codes.shape.without(-1).elements(); }
  Index columns() const { return codes.shape[-1]; }
  Matrix part(const Indices& of_rows, const Indices& of_columns) const;
  Matrix of_rows(const Indices& chosen) const { return part(chosen, indices_below(columns())); }
  Matrix of_columns(const Indices& chosen) const { return part(indices_below(rows()), chosen); }
};

}  // namespace kernvet::reference
