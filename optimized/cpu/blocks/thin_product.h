// Products of a few rows with a large matrix, as in decoding. Memory bounds them, so the matrix is
// read once, where it lies and in its own type.
#pragma once

#include <atomic>

#include "optimized/cpu/blocks/convert.h"

namespace kernvet::cpu {

inline constexpr Index kMostThinRows = 18;

// Whether these functions can read such a matrix.
inline bool is_streamable(const Rows& matrix) {
  return matrix.stride == 1 && (matrix.dtype == DType::f32 || matrix.dtype == DType::bf16 ||
                                matrix.dtype == DType::f16 || matrix.dtype == DType::e4m3);
}

// Value c of the matrix's row r is multiplied by values[(first_row + r) / rows_each][c >> shift].
struct ThinScales {
  const float* values = nullptr;
  Index row_stride = 0, first_row = 0, rows_each = 1;
  int shift = 0;  // 4 or more
};

// Whether dot_rows can read such a matrix with scales.
inline bool is_streamable_with_scales(const Rows& matrix) {
  return matrix.stride == 1 && (matrix.dtype == DType::e4m3 || matrix.dtype == DType::e2m1);
}

struct ThinProduct {
  const float* few;
  Index few_rows;  // up to kMostThinRows
  Index few_stride;
  Index few_step = 1;  // between a row's elements; dot_rows needs 1
  Rows matrix;
  Index matrix_rows;
  Index width;  // of the matrix
  float* result;
  Index result_stride;
  // Meanwhile it fetches what lies this many elements on, or by default the rows that follow.
  Index ahead = 0;
  bool may_be_cached = false;  // fetching such a matrix only slows a product of one row
  ThinScales scales;           // optional, and only for dot_rows
  // Only for dot_rows. If set, each f32 of both operands is a pair of bf16, as in a PanelProduct,
  // and a subnormal in the matrix raises it.
  std::atomic<bool>* met_subnormal = nullptr;
};

// result[i][j] = few[i] · matrix[j]. The rows of `few` have zeros up to a multiple of kLanePad, and
// those of `result` are written up to a multiple of 4.
void dot_rows(const ThinProduct& product);

// result[i] += Σ_j few[i][j] · matrix[j]. The width is a multiple of kLanePad.
void mix_rows(const ThinProduct& product);

}  // namespace kernvet::cpu
