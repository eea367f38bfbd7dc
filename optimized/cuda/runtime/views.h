// Tensors as a kernel's parameters. Types and strides are run-time values, so that no kernel is
// instantiated for a layout.
#pragma once

#include <string_view>

#include "optimized/cuda/runtime/minifloat.h"

namespace kernvet {
struct Scaling;
struct TensorView;
}  // namespace kernvet

namespace kernvet::cuda {

inline constexpr int kChunkBytes = 16;  // the widest access

// Of a float, or a flag.
constexpr int bytes_of(DType dtype) {
  return dtype == DType::f32 ? 4 : dtype == DType::f16 || dtype == DType::bf16 ? 2 : 1;
}

// Divides numbers in [0, 2^31) with one multiplication.
struct Divisor {
  int value = 1;
  int shift = 31;
  Word magic = Word{1} << 31;

  static Divisor of(Index value);
  constexpr int quotient(int n) const {
    return static_cast<int>(std::uint64_t{static_cast<Word>(n)} * magic >> shift);
  }
  constexpr int remainder(int n) const { return n - quotient(n) * value; }
};

struct Elements {
  char* data = nullptr;
  DType dtype = DType::none;
  bool chunked = false;  // rows are contiguous, and each starts on a multiple of kChunkBytes

  constexpr explicit operator bool() const { return dtype != DType::none; }
  constexpr char* address(Index offset) const { return data + offset * bytes_of(dtype); }
};

// Up to four axes; missing ones come last.
struct Strided : Elements {
  Index strides[4] = {};

  static Strided of(const TensorView& view);
  constexpr Index offset(Index a, Index b = 0, Index c = 0, Index d = 0) const {
    return a * strides[0] + b * strides[1] + c * strides[2] + d * strides[3];
  }
};

// Several axes walked as one, innermost first.
struct FlatAxis {
  static constexpr int kMostSplits = 4;

  int size = 1;
  int splits = 0;
  Divisor runs[kMostSplits];
  Index strides[kMostSplits + 1] = {};

  constexpr Index offset(int i) const {
    Index total = 0;
    int axis = 0;
    for (; axis < splits; ++axis) {
      total += runs[axis].remainder(i) * strides[axis];
      i = runs[axis].quotient(i);
    }
    return total + i * strides[axis];
  }
};

struct Matrix : Elements {
  FlatAxis rows, columns;

  // The last `column_axes` axes are the columns. Throws Unsupported.
  static Matrix of(const TensorView& view, int column_axes = 1);
  Matrix transposed() const;
  // Chunked, and one stride leads from row to row.
  constexpr bool is_plain() const { return chunked && rows.splits == 0; }
  constexpr Index offset(int r, int c) const { return rows.offset(r) + columns.offset(c); }
};

// FP8 codes with their scales, or any matrix without.
struct ScaledMatrix {
  Matrix matrix;
  const float* scales = nullptr;
  Index scale_strides[2] = {};
  Divisor block_rows, block_columns;
  bool plain_columns = false;  // matrix.transposed().is_plain()

  static ScaledMatrix of(const TensorView& view, const Scaling& scaling);
  ScaledMatrix transposed() const;
};

// Throws Unsupported from 2^29, below which sums of a few sizes stay within 32 bits.
int small_size(Index size, std::string_view what);

}  // namespace kernvet::cuda
