#include "reference/spec/scaling.h"

#include <algorithm>

#include "reference/spec/checks.h"

namespace kernvet {

Block Block::resolved(Index matrix_rows, Index matrix_columns) const {
  const auto along = [](Index size, Index length) {
    return std::max<Index>(size == 0 ? length : std::min(size, length), 1);
  };
  return {along(rows, matrix_rows), along(columns, matrix_columns)};
}

Shape Block::scale_shape(Index matrix_rows, Index matrix_columns) const {
  const auto count = [](Index size, Index length) {
    return size == 0 ? 1 : length / size + (length % size == 0 ? 0 : 1);
  };
  return {count(rows, matrix_rows), count(columns, matrix_columns)};
}

Scaling validate_scaling(const Checks& check, std::string_view scale_name, const TensorView& scale,
                         std::string_view block_name, Block block, Index rows, Index columns) {
  if (block.rows < 0 || block.columns < 0) {
    check.fail("option {} is [{},{}], expected sizes of 0 or more", block_name, block.rows,
               block.columns);
  }
  const Shape expected = block.scale_shape(rows, columns);
  Scaling scaling{scale, block.resolved(rows, columns)};
  if (scale && scale.elements() == 1 && expected.elements() == 1) {
    scaling.scale = TensorView::dense(scale.data, scale.dtype, expected);
  } else if (scale && scale.shape != expected) {
    check.fail("{} has shape {}, but a [{},{}] matrix with {} = [{},{}] has {} scales", scale_name,
               to_string(scale.shape), rows, columns, block_name, block.rows, block.columns,
               to_string(expected));
  }
  return scaling;
}

}  // namespace kernvet
