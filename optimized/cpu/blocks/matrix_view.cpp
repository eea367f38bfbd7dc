#include "optimized/cpu/blocks/matrix_view.h"

#include <algorithm>
#include <utility>

namespace kernvet::cpu {

FlatAxis::FlatAxis(const TensorView& view, int first_axis, int end_axis) {
  for (int axis = first_axis; axis < end_axis; ++axis) {
    const Index size = view.shape[axis], stride = view.strides[axis];
    size_ *= size;
    if (size <= 1) continue;
    if (sizes_[-1] == 1 || strides_[-1] == stride * size) {
      sizes_[-1] *= size;
      strides_[-1] = stride;
    } else {
      sizes_.push_back(size);
      strides_.push_back(stride);
    }
  }
}

Index FlatAxis::offset(Index i) const {
  Index offset = 0;
  for (int axis = sizes_.rank() - 1; axis > 0; --axis) {
    offset += i % sizes_[axis] * strides_[axis];
    i /= sizes_[axis];
  }
  return offset + i * strides_[0];
}

MatrixView::MatrixView(const TensorView& view, int column_axes, const Scaling& scaling)
    : base_(view),
      rows_(view, 0, view.rank() - column_axes),
      columns_(view, std::max(view.rank() - column_axes, 0), view.rank()),
      scale_(scaling.scale),
      block_(scaling.block),
      packing_{1, view.dtype == DType::e2m1 ? 2 : 1} {
  base_.row_stride = rows_.stride();
  base_.stride = columns_.stride();
}

MatrixView MatrixView::transposed() const {
  MatrixView result = *this;
  std::swap(result.rows_, result.columns_);
  std::swap(result.base_.row_stride, result.base_.stride);
  std::swap(result.scale_.row_stride, result.scale_.stride);
  std::swap(result.block_.rows, result.block_.columns);
  std::swap(result.packing_.rows, result.packing_.columns);
  return result;
}

double MatrixView::take_uniform_scale() {
  if (!scale_ || rows() == 0 || columns() == 0) return 1;
  if (block_.rows < rows() || block_.columns < columns()) return 1;
  return widen_one(std::exchange(scale_, {}));
}

Rows MatrixView::row(Index r) const { return base_.moved(rows_.offset(r)); }

Rows MatrixView::stored(Index row, Index column) const {
  if (!rows_.is_one_run() || !columns_.is_one_run()) return {};
  return base_.at(row / packing_.rows, column / packing_.columns);
}

bool MatrixView::lies_by_column() const {
  if (base_.dtype == DType::e2m1) return packing_.rows > 1;
  return base_.stride != 1 && base_.row_stride == 1;
}

// visit(block, rows, columns), for blocks of stored elements with one stride each way. The ranges
// count from the corner.
template <class Visit>
void MatrixView::for_each_block(Range rows, Range columns, const Visit& visit) const {
  for (Index r = 0, height = 0; r < rows.count; r += height) {
    height = std::min(rows.count - r, rows_.run_from(rows.first + r));
    for (Index c = 0, width = 0; c < columns.count; c += width) {
      width = std::min(columns.count - c, columns_.run_from(columns.first + c));
      visit(base_.moved(rows_.offset(rows.first + r) + columns_.offset(columns.first + c)),
            Range{r, height}, Range{c, width});
    }
  }
}

void MatrixView::load_rows(Range rows, Range columns, float* to, Index stride) const {
  const Index each = packing_.columns;
  for_each_block(
      rows, {columns.first / each, columns.count / each}, [&](const Rows& block, Range r, Range c) {
        widen(block, r.count, each * c.count, to + r.first * stride + each * c.first, stride);
      });
  for (Index r = 0; scale_ && r < rows.count; ++r) {
    const Rows scales = scale_.at((rows.first + r) / block_.rows);
    float* row = to + r * stride;
    for (Index c = 0, which = columns.first / block_.columns; c < columns.count; ++which) {
      const float scale = *scales.at(0, which).floats();
      const Index end = std::min(columns.count, (which + 1) * block_.columns - columns.first);
      for (; c < end; ++c) row[c] *= scale;
    }
  }
}

void MatrixView::load(Range rows, Range columns, float* to, Index stride, float* scratch) const {
  if (!lies_by_column() || rows.count == 1) return load_rows(rows, columns, to, stride);
  // The columns are contiguous: read along them, and transpose in cache.
  constexpr Index kColumns = 64, kRows = 256, kStride = kLoadScratch / kColumns;
  const MatrixView across = transposed();
  for (Index c = 0; c < columns.count; c += kColumns) {
    for (Index r = 0; r < rows.count; r += kRows) {
      const Index width = std::min(kColumns, columns.count - c),
                  height = std::min(kRows, rows.count - r);
      across.load_rows({columns.first + c, width}, {rows.first + r, height}, scratch, kStride);
      transpose(scratch, kStride, width, height, to + r * stride + c, stride);
    }
  }
}

void MatrixView::store(Range rows, Range columns, const float* from, Index stride) const {
  for_each_block(rows, columns, [&](const Rows& block, Range r, Range c) {
    narrow(from + r.first * stride + c.first, stride, r.count, c.count, block);
  });
}

const float* read_row(const Rows& row, Index width, float* buffer) {
  if (row.is_f32_run()) return row.floats();
  widen(row, 1, width, buffer);
  return buffer;
}

void RowWriter::finish(Index r, const float* values,
                       std::initializer_list<const MatrixView*> inputs) const {
  const Rows row = rows_.row(r);
  if (!row || row.floats() == values) return;
  Streaming how{.bypass_cache = large_};
  std::ranges::transform(inputs, how.upcoming.begin(),
                         [&](const MatrixView* input) { return input->row(r + 1); });
  narrow(values, 0, 1, rows_.columns(), row, how);
}

}  // namespace kernvet::cpu
