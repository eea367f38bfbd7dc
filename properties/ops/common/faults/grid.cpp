#include "properties/ops/common/faults/grid.h"

#include <algorithm>

#include "support/error.h"

namespace kernvet::faults {

Grid::Grid(const TensorView& view, float factor)
    : rows(view.shape[0]), width(view.shape[1]), values(read(view)) {
  for (float& value : values) value *= factor;
}

Grid Grid::transposed() const {
  Grid result(width, rows);
  for (Index r = 0; r < rows; ++r) {
    for (Index c = 0; c < width; ++c) result[c][r] = (*this)[r][c];
  }
  return result;
}

Grid dequantized(const TensorView& view, const Scaling& scaling, const Variant& variant) {
  Grid grid(view.shape.without(-1).elements(), view.shape[-1]);
  grid.values = read(view);
  const Floats scales = read(scaling.scale);
  const bool inverted = variant.is("inverse_scales"),
             one_row = variant.is("first_row_scale_for_all");
  const Index whole = grid.width / scaling.block.columns * scaling.block.columns;
  const Index scaled = variant.is("partial_block_scale_skipped") && whole > 0 ? whole : grid.width;
  for (Index r = 0; scaling.scale && r < grid.rows; ++r) {
    for (Index c = 0; c < grid.width; ++c) {
      const Index block = std::min(c, scaled - 1) / scaling.block.columns;
      const float scale =
          scales[(one_row ? 0 : r / scaling.block.rows) * scaling.scale.shape[1] + block];
      grid[r][c] *= inverted && scale != 0 ? 1 / scale : scale;
    }
  }
  return grid;
}

Floats product(const Grid& a, const Grid& b, const Variant& variant) {
  const bool short_sums = variant.is("summed_in_bf16");
  const Index depth = variant.is("k_tail_skipped") && a.width > 8 ? a.width / 8 * 8 : a.width;
  const Index chunk = variant.style == Style::tensor_core ? 16 : std::max<Index>(depth, 1);
  if (a.rows * a.width * b.width > Index{1} << 33)
    throw Unsupported("the small kernel is too slow for more than 2^33 products");
  Grid c(a.rows, b.width);
  Floats part(b.width);
  for (Index r = 0; r < a.rows; ++r) {
    for (Index first = 0; first < depth; first += chunk) {
      std::ranges::fill(part, 0);
      for (Index n = first; n < std::min(first + chunk, depth); ++n) {
        const Index k = variant.style == Style::split_keys ? depth - 1 - n : n;
        add_scaled(a[r][k], b[k], b.width, part.data());
      }
      add_scaled(1, part.data(), b.width, c[r]);
      for (Index j = 0; short_sums && j < b.width; ++j) c[r][j] = round_as(DType::bf16, c[r][j]);
    }
  }
  return c.values;
}

}  // namespace kernvet::faults
