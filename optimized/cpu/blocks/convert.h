// Between any type and strides, and f32. Kernels widen a tile to scratch, work there, and narrow
// the result, so each is written once for every type and layout.
#pragma once

#include <array>

#include "optimized/limits.h"
#include "reference/spec/tensor.h"

namespace kernvet::cpu {

// A matrix in the caller's memory; strides are in elements.
struct Rows {
  std::byte* data = nullptr;
  DType dtype = DType::none;
  Index element_size = 0;
  Index row_stride = 0;
  Index stride = 0;

  Rows() = default;
  // From a view's last two axes, or its only axis as a single row.
  explicit Rows(const TensorView& view);
  explicit operator bool() const { return dtype != DType::none; }
  Rows at(Index row, Index column = 0) const { return moved(row * row_stride + column * stride); }
  Rows moved(Index elements) const {
    Rows result = *this;
    if (data != nullptr) result.data += elements * element_size;
    return result;
  }
  bool is_f32_run() const { return dtype == DType::f32 && stride == 1; }
  float* floats() const { return reinterpret_cast<float*>(data); }
};

// to[r * to_stride + c] = from[r, c]. Takes f32, f16, bf16, FP8, flags as 0 to 255, and FP4, of
// which a stored element holds two columns. Meanwhile it fetches what lies `ahead` elements on, or
// by default the rows that follow.
void widen(const Rows& from, Index rows, Index columns, float* to, Index to_stride = 0,
           Index ahead = 0);
float widen_one(const Rows& from);

// to[r, c] = factor * from[r * from_stride + c], rounded to nearest even.
void narrow(const float* from, Index from_stride, Index rows, Index columns, const Rows& to,
            float factor = 1);

// Where a row is computed. With `streams` it is aligned and goes around the cache, and the writer
// is a task of parallel_for.
struct RowTarget {
  float* floats;
  bool streams = false;
};

// For the ops that memory bounds. While they write, the rows that come next are fetched, and an f32
// result too large for the cache goes around it, which spares reading it first.
struct Streaming {
  std::array<Rows, 3> upcoming;
  bool bypass_cache = false;

  static bool is_worthwhile(const TensorView& result) {
    return result.elements() * size_of(result.dtype) >= Index{24} << 20;
  }
};
void narrow(const float* from, Index from_stride, Index rows, Index columns, const Rows& to,
            const Streaming& how);

// to[c * to_stride + r] = from[r * from_stride + c].
void transpose(const float* from, Index from_stride, Index rows, Index columns, float* to,
               Index to_stride);

}  // namespace kernvet::cpu
