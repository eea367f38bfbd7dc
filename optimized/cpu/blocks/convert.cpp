#include "optimized/cpu/blocks/convert.h"

#include <algorithm>
#include <cstring>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "optimized/cpu/blocks/convert.cpp"
#include <hwy/foreach_target.h>

#include "optimized/cpu/blocks/codecs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kernvet::cpu::HWY_NAMESPACE {
namespace {

// Tails and strided runs pass through a vector-sized buffer, so nothing past a row is touched.
template <class Codec>
void widen_with(const Codec codec, const Rows& from, Index rows, Index columns, float* to,
                Index to_stride, Index ahead) {
  using Stored = typename Codec::Stored;
  constexpr Index kEach = kValuesIn<Codec>;
  const Index stride = from.stride, whole = stride == 1 ? columns / kLanes * kLanes : 0;
  // The hardware does not follow short rows that lie far apart.
  if (ahead == 0) ahead = rows > 1 ? from.row_stride * (1 + 1024 / (columns + 1)) : 1024;
  for (Index r = 0; r < rows; ++r, to += to_stride) {
    const auto* row = reinterpret_cast<const Stored*>(from.at(r).data);
    for (Index c = 0; c < whole; c += kLanes) {
      prefetch(row + c / kEach, ahead);
      store(read_at(codec, row, c), to + c);
    }
    for (Index c = whole; c < columns; c += kLanes) {
      const Index count = std::min(kLanes, columns - c);
      Stored stored[kLanes] = {};
      float wide[kLanes];
      for (Index i = 0; i * kEach < count; ++i) stored[i] = row[(c / kEach + i) * stride];
      store(read_at(codec, stored, c % kEach), wide);
      std::memcpy(to + c, wide, count * sizeof(float));
    }
  }
}

// Walks dense rows in step with another loop. Any other address costs only a wasted fetch.
struct Fetcher {
  const std::byte* next[3];
  Index steps[3];

  explicit Fetcher(const Streaming& how) {
    for (int i = 0; i < 3; ++i) {
      const Rows& rows = how.upcoming[i];
      next[i] = rows.data;
      steps[i] = kLanes * rows.element_size;
    }
  }
  HWY_INLINE void operator()() {
#pragma GCC unroll 3
    for (int i = 0; i < 3; ++i) {
      if (steps[i] > 0) __builtin_prefetch(std::exchange(next[i], next[i] + steps[i]), 0, 2);
    }
  }
};

// In pieces of 16 bytes, the alignment that any allocator gives.
void stream_rows(const float* from, Index from_stride, Index rows, Index columns, const Rows& to,
                 Fetcher fetch) {
  const hn::CappedTag<float, 4> piece;
  for (Index r = 0; r < rows; ++r, from += from_stride) {
    float* row = to.at(r).floats();
    for (Index c = 0; c < columns; c += kLanes) {
      fetch();
      for (Index at = c; at < c + kLanes; at += hn::MaxLanes(piece))
        hn::Stream(hn::LoadU(piece, from + at), piece, row + at);
    }
  }
}

template <class Codec, class Prepare>
void narrow_with(const Codec codec, const float* from, Index from_stride, Index rows, Index columns,
                 const Rows& to, Prepare prepare) {
  using Stored = typename Codec::Stored;
  const Index stride = to.stride, whole = stride == 1 ? columns / kLanes * kLanes : 0;
  for (Index r = 0; r < rows; ++r, from += from_stride) {
    auto* row = reinterpret_cast<Stored*>(to.at(r).data);
    for (Index c = 0; c < whole; c += kLanes) codec.write(prepare(load(from + c)), row + c);
    for (Index c = whole; c < columns; c += kLanes) {
      const Index count = std::min(kLanes, columns - c);
      float wide[kLanes] = {};
      Stored stored[kLanes];
      std::memcpy(wide, from + c, count * sizeof(float));
      codec.write(prepare(load(wide)), stored);
      for (Index i = 0; i < count; ++i) row[(c + i) * stride] = stored[i];
    }
  }
}

template <class... Args>
void widen_as(DType dtype, const Args&... args) {
  if (dtype == DType::f32) return widen_with(F32Codec{}, args...);
  if (dtype == DType::bf16) return widen_with(Bf16Codec{}, args...);
  if (dtype == DType::f16) return widen_with(F16Codec{}, args...);
  if (dtype == DType::e4m3) return widen_with(E4m3Reader{}, args...);
  if (dtype == DType::e5m2) return widen_with(E5m2Reader{}, args...);
  if (dtype == DType::e2m1) return widen_with(E2m1Reader{}, args...);
  if (!is_fp8(dtype)) return widen_with(FlagCodec{}, args...);
  widen_with(MinifloatCodec<std::uint8_t>{minifloat_of(dtype), false}, args...);
}

template <class... Args>
void narrow_as(DType dtype, const Args&... args) {
  if (dtype == DType::f32) return narrow_with(F32Codec{}, args...);
  if (dtype == DType::bf16) return narrow_with(Bf16Codec{}, args...);
  if (dtype == DType::f16) return narrow_with(F16Codec{}, args...);
  if (!is_fp8(dtype)) return narrow_with(FlagCodec{}, args...);
  narrow_with(MinifloatCodec<std::uint8_t>{minifloat_of(dtype), false}, args...);
}

#if HWY_TARGET != HWY_SCALAR
// A block is as tall as a vector of up to 8, and 4 wide. Shuffles then stay within 128 bits.
using BlockTag = hn::CappedTag<float, 8>;
constexpr Index kBlockRows = hn::MaxLanes(BlockTag()), kBlockColumns = 4;

template <class Tag>
HWY_INLINE auto four_of_every_fourth_row(Tag tag, const float* from, Index stride) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, hn::LoadU(half, from + 4 * stride), hn::LoadU(half, from));
  }
}

HWY_INLINE void transpose_block(const float* from, Index from_stride, float* to, Index to_stride) {
  const BlockTag tag;
  const auto r0 = four_of_every_fourth_row(tag, from, from_stride);
  const auto r1 = four_of_every_fourth_row(tag, from + from_stride, from_stride);
  const auto r2 = four_of_every_fourth_row(tag, from + 2 * from_stride, from_stride);
  const auto r3 = four_of_every_fourth_row(tag, from + 3 * from_stride, from_stride);
  const auto low02 = hn::InterleaveLower(tag, r0, r2), high02 = hn::InterleaveUpper(tag, r0, r2);
  const auto low13 = hn::InterleaveLower(tag, r1, r3), high13 = hn::InterleaveUpper(tag, r1, r3);
  hn::StoreU(hn::InterleaveLower(tag, low02, low13), tag, to);
  hn::StoreU(hn::InterleaveUpper(tag, low02, low13), tag, to + to_stride);
  hn::StoreU(hn::InterleaveLower(tag, high02, high13), tag, to + 2 * to_stride);
  hn::StoreU(hn::InterleaveUpper(tag, high02, high13), tag, to + 3 * to_stride);
}
#endif

}  // namespace

void widen_simd(const Rows& from, Index rows, Index columns, float* to, Index to_stride,
                Index ahead) {
  widen_as(from.dtype, from, rows, columns, to, to_stride, ahead);
}

void narrow_simd(const float* from, Index from_stride, Index rows, Index columns, const Rows& to,
                 float factor) {
  narrow_as(to.dtype, from, from_stride, rows, columns, to,
            [factor](Floats values) HWY_ATTR { return values * splat(factor); });
}

void narrow_streaming_simd(const float* from, Index from_stride, Index rows, Index columns,
                           const Rows& to, const Streaming& how) {
  if (how.bypass_cache && to.is_f32_run() && columns % kLanes == 0 && to.row_stride % 4 == 0 &&
      reinterpret_cast<std::uintptr_t>(to.data) % 16 == 0) {
    return stream_rows(from, from_stride, rows, columns, to, Fetcher(how));
  }
  Fetcher fetch(how);
  const auto prepare = [&fetch](Floats values) HWY_ATTR {
    fetch();
    return values;
  };
  narrow_as(to.dtype, from, from_stride, rows, columns, to, prepare);
}

void transpose_simd(const float* from, Index from_stride, Index rows, Index columns, float* to,
                    Index to_stride) {
  Index whole_rows = 0, whole_columns = 0;
#if HWY_TARGET != HWY_SCALAR
  whole_rows = rows / kBlockRows * kBlockRows;
  whole_columns = columns / kBlockColumns * kBlockColumns;
  for (Index r = 0; r < whole_rows; r += kBlockRows) {
    for (Index c = 0; c < whole_columns; c += kBlockColumns)
      transpose_block(from + r * from_stride + c, from_stride, to + c * to_stride + r, to_stride);
  }
#endif
  for (Index r = whole_columns == columns ? whole_rows : 0; r < rows; ++r) {
    for (Index c = r < whole_rows ? whole_columns : 0; c < columns; ++c) {
      to[c * to_stride + r] = from[r * from_stride + c];
    }
  }
}

}  // namespace kernvet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernvet::cpu {

HWY_EXPORT(widen_simd);
HWY_EXPORT(narrow_simd);
HWY_EXPORT(narrow_streaming_simd);
HWY_EXPORT(transpose_simd);

Rows::Rows(const TensorView& view)
    : data(static_cast<std::byte*>(view.data)),
      dtype(view.dtype),
      element_size(size_of(view.dtype)),
      row_stride(view.rank() >= 2 ? view.strides[-2] : 0),
      stride(view.rank() >= 1 ? view.strides[-1] : 0) {}

void widen(const Rows& from, Index rows, Index columns, float* to, Index to_stride, Index ahead) {
  HWY_DYNAMIC_DISPATCH(widen_simd)(from, rows, columns, to, to_stride, ahead);
}

float widen_one(const Rows& from) {
  float value = 0;
  if (from.dtype == DType::f32) return *from.floats();
  widen(from, 1, 1, &value);
  return value;
}

void narrow(const float* from, Index from_stride, Index rows, Index columns, const Rows& to,
            float factor) {
  HWY_DYNAMIC_DISPATCH(narrow_simd)(from, from_stride, rows, columns, to, factor);
}

void narrow(const float* from, Index from_stride, Index rows, Index columns, const Rows& to,
            const Streaming& how) {
  HWY_DYNAMIC_DISPATCH(narrow_streaming_simd)(from, from_stride, rows, columns, to, how);
}

void transpose(const float* from, Index from_stride, Index rows, Index columns, float* to,
               Index to_stride) {
  HWY_DYNAMIC_DISPATCH(transpose_simd)(from, from_stride, rows, columns, to, to_stride);
}

}  // namespace kernvet::cpu
#endif
