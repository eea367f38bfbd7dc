// A tensor of any rank as a matrix: some axes count as rows and the rest as columns. That lets one
// GEMM read a weight that is padded head by head, or a batch that is not contiguous.
#pragma once

#include "optimized/cpu/blocks/convert.h"
#include "reference/spec/scaling.h"

namespace kernvet::cpu {

// Several axes walked as one.
class FlatAxis {
 public:
  FlatAxis() = default;
  FlatAxis(const TensorView& view, int first_axis, int end_axis);

  Index size() const { return size_; }
  Index stride() const { return strides_[-1]; }  // within a run
  Index run_from(Index i) const { return sizes_[-1] - i % sizes_[-1]; }
  Index offset(Index i) const;
  bool is_one_run() const { return sizes_.rank() == 1; }

 private:
  Shape sizes_{1}, strides_{0};
  Index size_ = 1;
};

struct Range {
  Index first;
  Index count;
};

class MatrixView {
 public:
  MatrixView() = default;
  // The last `column_axes` axes are the columns. With a scale, reading dequantizes. A byte of
  // FP4 counts as two columns, and is never split between two loads.
  explicit MatrixView(const TensorView& view, int column_axes = 1, const Scaling& scaling = {});

  explicit operator bool() const { return static_cast<bool>(base_); }
  Index rows() const { return rows_.size() * packing_.rows; }
  Index columns() const { return columns_.size() * packing_.columns; }
  MatrixView transposed() const;
  // If one scale serves the whole matrix, stops applying it and returns it; else returns 1.
  double take_uniform_scale();

  // For a view with one column axis.
  Rows row(Index r) const;
  // The stored elements from this one on, if one stride each way reaches them all; else absent.
  Rows stored(Index row = 0, Index column = 0) const;
  bool is_scaled() const { return static_cast<bool>(scale_); }
  const Rows& scales() const { return scale_; }
  const Block& scale_block() const { return block_; }
  // Whether neighbours in memory lie along a column, so that loading must transpose.
  bool lies_by_column() const;

  // To and from f32 [row][stride]. For more than one row, `load` needs kLoadScratch floats.
  static constexpr Index kLoadScratch = 64 * 272;
  void load(Range rows, Range columns, float* to, Index stride, float* scratch) const;
  void store(Range rows, Range columns, const float* from, Index stride) const;

 private:
  template <class Visit>
  void for_each_block(Range rows, Range columns, const Visit& visit) const;
  void load_rows(Range rows, Range columns, float* to, Index stride) const;

  Rows base_;
  FlatAxis rows_, columns_;
  Rows scale_;
  Block block_;
  Block packing_{1, 1};  // the values in one stored element
};

// A row as f32: the tensor's own memory if it is that already, else a copy in `buffer`.
const float* read_row(const Rows& row, Index width, float* buffer);

// Where the rows of an op's result are computed, and how they reach its tensor.
class RowWriter {
 public:
  explicit RowWriter(const TensorView& result)
      : rows_(result), large_(Streaming::is_worthwhile(result)) {}

  // The tensor's own memory, if that is best, or `buffer`.
  RowTarget target(Index r, float* buffer) const {
    const Rows row = rows_.row(r);
    const bool is_aligned = reinterpret_cast<std::uintptr_t>(row.data) % 64 == 0;
    if (!row.is_f32_run() || (large_ && !is_aligned)) return {buffer};
    return {row.floats(), large_};
  }
  // Does nothing for an absent tensor. Meanwhile it fetches the next row of each input.
  void finish(Index r, const float* values, std::initializer_list<const MatrixView*> inputs) const;

 private:
  MatrixView rows_;
  bool large_;
};

}  // namespace kernvet::cpu
