#include "optimized/cuda/runtime/views.h"

#include <utility>

#include "reference/spec/checks.h"
#include "reference/spec/scaling.h"

namespace kernvet::cuda {
namespace {

bool starts_chunk(const void* data) {
  return reinterpret_cast<std::uintptr_t>(data) % kChunkBytes == 0;
}

bool is_whole_chunks(Index stride, DType dtype) {
  return stride * size_of(dtype) % kChunkBytes == 0;
}

Elements elements_of(const TensorView& view) { return {static_cast<char*>(view.data), view.dtype}; }

FlatAxis flatten(const TensorView& view, int first_axis, int end_axis) {
  FlatAxis flat;
  Index size = 1, run = 1;
  for (int axis = end_axis - 1; axis >= first_axis; --axis) {
    const Index length = view.shape[axis], stride = view.strides[axis];
    size = small_size(size * length, "a matrix's side");
    if (length <= 1 || size == 0) continue;
    if (run > 1 && stride != flat.strides[flat.splits] * run) {
      if (flat.splits == FlatAxis::kMostSplits)
        throw Unsupported("the CUDA kernels take at most 5 leading axes that do not merge");
      flat.runs[flat.splits++] = Divisor::of(std::exchange(run, 1));
    }
    if (run == 1) flat.strides[flat.splits] = stride;
    run *= length;
  }
  flat.size = static_cast<int>(size);
  return flat;
}

Matrix with_chunks_marked(Matrix matrix) {
  matrix.chunked = matrix && starts_chunk(matrix.data) && matrix.columns.splits == 0 &&
                   matrix.columns.strides[0] == 1;
  for (const Index stride : matrix.rows.strides)
    matrix.chunked = matrix.chunked && is_whole_chunks(stride, matrix.dtype);
  return matrix;
}

}  // namespace

int small_size(Index size, std::string_view what) {
  if (size >= Index{1} << 29)
    throw Unsupported(fmt::format("{} is {}; the CUDA kernels take under 2^29", what, size));
  return static_cast<int>(size);
}

Divisor Divisor::of(Index value) {
  const auto divisor = static_cast<std::uint64_t>(small_size(value, "a size"));
  const int shift = 31 + static_cast<int>(std::bit_width(divisor - 1));
  return {static_cast<int>(value), shift,
          static_cast<Word>(((std::uint64_t{1} << shift) + divisor - 1) / divisor)};
}

Strided Strided::of(const TensorView& view) {
  if (!view) return {};
  Strided result{elements_of(view)};
  result.chunked = view.rank() == 4 && starts_chunk(view.data) && view.strides[3] == 1;
  for (int axis = 0; axis < view.rank(); ++axis) {
    result.strides[axis] = view.strides[axis];
    if (axis < 3 && view.shape[axis] > 1 && !is_whole_chunks(view.strides[axis], view.dtype))
      result.chunked = false;
  }
  return result;
}

Matrix Matrix::of(const TensorView& view, int column_axes) {
  if (!view) return {};
  const int split = std::max(view.rank() - column_axes, 0);
  return with_chunks_marked(
      {elements_of(view), flatten(view, 0, split), flatten(view, split, view.rank())});
}

Matrix Matrix::transposed() const { return with_chunks_marked({*this, columns, rows}); }

ScaledMatrix ScaledMatrix::of(const TensorView& view, const Scaling& scaling) {
  if (!scaling.scale) return {Matrix::of(view)};
  return {Matrix::of(view),
          static_cast<const float*>(scaling.scale.data),
          {scaling.scale.strides[0], scaling.scale.strides[1]},
          Divisor::of(scaling.block.rows),
          Divisor::of(scaling.block.columns)};
}

ScaledMatrix ScaledMatrix::transposed() const {
  return {
      matrix.transposed(), scales, {scale_strides[1], scale_strides[0]}, block_columns, block_rows};
}

}  // namespace kernvet::cuda
