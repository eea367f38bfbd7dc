#include "reference/scaling.h"

namespace kernvet::reference {

Matrix dequantize(const TensorView& codes, const Scaling& scaling) {
  Matrix values = load(codes);
  if (!scaling.scale) return values;
  const Matrix scale = load(scaling.scale);
  for (Index r = 0; r < values.rows(); ++r) {
    for (Index c = 0; c < values.cols(); ++c) {
      values(r, c) *= scale(r / scaling.block.rows, c / scaling.block.columns);
    }
  }
  return values;
}

}  // namespace kernvet::reference
