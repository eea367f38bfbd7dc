#include "reference/numerics/scaling.h"

namespace kernvet::reference {

Matrix scales_at(const Scaling& scaling, const Indices& rows, const Indices& columns) {
  const auto blocks = [](Indices indices, Index size) {
    for (Index& index : indices) index /= size;
    return indices;
  };
  return load(scaling.scale, blocks(rows, scaling.block.rows),
              blocks(columns, scaling.block.columns));
}

Matrix Dequantized::part(const Indices& of_rows, const Indices& of_columns) const {
  Matrix values = load(codes, of_rows, of_columns);
  if (scaling.scale) values *= scales_at(scaling, of_rows, of_columns);
  return values;
}

}  // namespace kernvet::reference
