#pragma once

#include "optimized/cuda/blocks/row_params.h"
#include "optimized/cuda/kernels/global_memory.cuh"

namespace kernvet::cuda::kernels {

using Row = Values<kRun>;

// This thread's run of a matrix.
struct OwnRun {
  int row, column;
  bool exists;

  explicit KERNVET_DEVICE OwnRun(const Matrix& matrix) {
    const int runs = (matrix.columns.size + kRun - 1) / kRun;
    const Index index = grid_thread_index(), whole_rows = index / runs;
    row = static_cast<int>(whole_rows);
    column = static_cast<int>(index - whole_rows * runs) * kRun;
    exists = whole_rows < matrix.rows.size;
  }
  KERNVET_DEVICE Row load(const Matrix& from) const { return Row::load(from, row, column); }
  KERNVET_DEVICE void store(const Row& values, const Matrix& to) const {
    if (to) values.store(to, row, column);
  }
};

}  // namespace kernvet::cuda::kernels
