#include "optimized/cpu/blocks/thin_product.h"

#include <algorithm>

#include "optimized/cpu/runtime/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "optimized/cpu/blocks/thin_product.cpp"
#include <hwy/foreach_target.h>

#include "optimized/cpu/blocks/codecs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kernvet::cpu::HWY_NAMESPACE {
namespace {

// A pass keeps up to 3 × 4 vectors of sums in registers.
constexpr Index kPassRows = 3, kAcross = 4;
constexpr Index kChunk = 1024;       // this much of four rows stays in L1 between passes
constexpr Index kMixedRows = 16;     // as do this many whole rows
constexpr Index kBytesAhead = 4096;  // covers the latency of memory
constexpr Index kLongRow = 384;

#if HWY_TARGET == HWY_SCALAR
HWY_INLINE void store_totals(const Floats (&sums)[kAcross], bool accumulate, float* to) {
  for (Index j = 0; j < kAcross; ++j) to[j] = hn::GetLane(sums[j]) + (accumulate ? to[j] : 0);
}
#else
template <class Tag, class Vector>
HWY_INLINE auto folded_to_four(Tag /*tag*/, Vector values) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return values;
  } else {
    const hn::Half<Tag> half;
    return folded_to_four(half, hn::LowerHalf(half, values) + hn::UpperHalf(half, values));
  }
}

HWY_INLINE Floats pair_sums(Floats a, Floats b) {
  return hn::InterleaveLower(kFloat, a, b) + hn::InterleaveUpper(kFloat, a, b);
}

// The total of each vector's lanes.
HWY_INLINE void store_totals(const Floats (&sums)[kAcross], bool accumulate, float* to) {
  const hn::FixedTag<float, kAcross> four;
  const auto totals =
      folded_to_four(kFloat, pair_sums(pair_sums(sums[0], sums[2]), pair_sums(sums[1], sums[3])));
  hn::StoreU(accumulate ? totals + hn::LoadU(four, to) : totals, four, to);
}
#endif

// A chunk of four rows of the matrix, and what is fetched beside it.
template <class Stored>
struct FourRows {
  const Stored* rows[kAcross];
  Index width;
  const Stored* upcoming;
  Index fetch_stride, fetch_step;
};

template <int kRows, class Codec, class Stored>
HWY_INLINE void dot_pass(const Codec codec, FourRows<Stored>& four, const float* few, Index stride,
                         float* result, Index result_stride, bool accumulate) {
  Floats sums[kRows][kAcross];
#pragma GCC unroll 16
  for (int i = 0; i < kRows * kAcross; ++i) sums[i / kAcross][i % kAcross] = splat(0);
  const auto add = [&](Index at, const auto& read) HWY_ATTR __attribute__((always_inline)) {
    Floats own[kRows];
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) own[r] = load(few + r * stride + at);
#pragma GCC unroll 4
    for (int j = 0; j < kAcross; ++j) {
      const Floats values = read(four.rows[j] + at);
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) sums[r][j] = hn::MulAdd(own[r], values, sums[r][j]);
    }
  };
  Index at = 0;
  for (; at + kLanePad <= four.width; at += kLanePad, four.upcoming += four.fetch_step) {
#pragma GCC unroll 4
    for (int j = 0; j < kAcross; ++j) prefetch(four.upcoming, j * four.fetch_stride);
#pragma GCC unroll 2
    for (Index lane = 0; lane < kLanePad; lane += kLanes)
      add(at + lane, [&](const Stored* from) HWY_ATTR { return codec.read(from); });
  }
  // The end of each row, with zeros after it.
  if (at < four.width) {
    Stored ends[kAcross][kLanePad] = {};
    for (int j = 0; j < kAcross; ++j)
      std::copy(four.rows[j] + at, four.rows[j] + four.width, ends[j]);
    for (Index lane = 0; lane < kLanePad; lane += kLanes) {
      int j = 0;
      add(at + lane, [&](const Stored*) HWY_ATTR { return codec.read(ends[j++] + lane); });
    }
  }
#pragma GCC unroll 4
  for (int r = 0; r < kRows; ++r) store_totals(sums[r], accumulate, result + r * result_stride);
}

// Of the next pass: 4 rows go as 2 and 2, since a pass of 1 is slow.
HWY_INLINE Index pass_rows(Index left) { return left == 4 ? 2 : std::min(left, kPassRows); }

// Every row of `few` against one chunk. `result` has their four sums, `stride` apart.
template <class Codec, class Stored>
HWY_INLINE void dot_chunk(const Codec codec, const ThinProduct& product, FourRows<Stored>& four,
                          Index first, float* result, Index stride) {
  for (Index i = 0, count = 0; i < product.few_rows; i += count) {
    count = pass_rows(product.few_rows - i);
    const float* few = product.few + i * product.few_stride + first;
    float* sums = result + i * stride;
    if (count == 1) dot_pass<1>(codec, four, few, product.few_stride, sums, stride, first > 0);
    if (count == 2) dot_pass<2>(codec, four, few, product.few_stride, sums, stride, first > 0);
    if (count == 3) dot_pass<3>(codec, four, few, product.few_stride, sums, stride, first > 0);
  }
}

template <class Codec>
HWY_NOINLINE void dot_with(const Codec codec, const ThinProduct product) {
  using Stored = typename Codec::Stored;
  const auto* matrix = reinterpret_cast<const Stored*>(product.matrix.data);
  const Index width = product.width, stride = product.matrix.row_stride;
  const Index rows = product.matrix_rows, passes = ceil_div(product.few_rows, kPassRows);
  // Long rows are taken one from each quarter of the matrix, which makes four unbroken streams.
  const bool spreads = product.ahead == 0 && width >= kLongRow;
  const Index apart = spreads ? rows / kAcross : 0;
  constexpr Index kAhead = kBytesAhead / sizeof(Stored);
  const Index rows_ahead = round_up(ceil_div(kAhead, width), kAcross);
  const Index ahead = product.ahead != 0 ? product.ahead : rows_ahead * stride;
  const Index fetch_step = ceil_div(kLanePad, passes);
  const bool is_dense = stride == width && width <= kChunk;
  FourRows<Stored> four{};
  for (Index step = 0; step * kAcross < rows; ++step) {
    const bool is_spread = step < apart;
    const Index row = is_spread ? step : step * kAcross;
    float spread_sums[kMostThinRows][kAcross];
    // Four rows that touch are fetched in the order of their addresses.
    const bool in_order = is_dense && !is_spread;
    four.fetch_stride = is_spread ? apart * stride : in_order ? fetch_step : stride;
    four.fetch_step = in_order ? kAcross * fetch_step : fetch_step;
    for (Index first = 0; first < width; first += kChunk) {
      for (int j = 0; j < kAcross; ++j)
        four.rows[j] =
            matrix + std::min(row + j * (is_spread ? apart : 1), rows - 1) * stride + first;
      four.width = std::min(kChunk, width - first);
      // A long row's next chunk comes before the next rows.
      const Index later = first + kChunk;
      four.upcoming = is_spread ? four.rows[0] + (passes == 1 ? kAhead / 2 : four.width)
                                : matrix + row * stride + (later < width ? later : ahead);
      dot_chunk(codec, product, four, first, is_spread ? spread_sums[0] : product.result + row,
                is_spread ? kAcross : product.result_stride);
    }
    for (Index i = 0; is_spread && i < product.few_rows; ++i) {
      for (int j = 0; j < kAcross; ++j)
        product.result[i * product.result_stride + row + j * apart] = spread_sums[i][j];
    }
  }
}

template <int kRows, int kVectors, class Codec>
HWY_INLINE void mix_pass(const Codec codec, const ThinProduct& part, Index column) {
  using Stored = typename Codec::Stored;
  constexpr Index kLine = 64 / sizeof(Stored);
  const Index stride = part.matrix.row_stride;
  for (; column + kVectors * kLanes <= part.width; column += kVectors * kLanes) {
    const auto* row = reinterpret_cast<const Stored*>(part.matrix.data) + column;
    const float* few = part.few;
    // Memory is faster when asked in order, which a pass down some columns is not.
    const bool is_dense = stride == part.width;
    const Index fetch_step = is_dense ? kVectors * kLanes : stride;
    Index ahead = part.ahead + (is_dense ? column * (part.matrix_rows - 1) : 0);
    Floats sums[kRows][kVectors];
#pragma GCC unroll 16
    for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = splat(0);
    for (Index left = part.matrix_rows; left > 0; --left, row += stride, few += part.few_step) {
      Floats weights[kRows];
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) weights[r] = splat(few[r * part.few_stride]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        if (v * kLanes % kLine == 0) prefetch(row + v * kLanes, ahead);
        const Floats values = codec.read(row + v * kLanes);
#pragma GCC unroll 4
        for (int r = 0; r < kRows; ++r) sums[r][v] = hn::MulAdd(weights[r], values, sums[r][v]);
      }
      ahead += fetch_step - stride;
    }
#pragma GCC unroll 16
    for (int i = 0; i < kRows * kVectors; ++i) {
      float* to = part.result + i / kVectors * part.result_stride + column + i % kVectors * kLanes;
      store(load(to) + sums[i / kVectors][i % kVectors], to);
    }
  }
  if constexpr (kVectors > 1) mix_pass<kRows, kVectors / 2>(codec, part, column);
}

template <class Codec>
HWY_NOINLINE void mix_with(const Codec codec, const ThinProduct product) {
  const Index bytes = product.width * product.matrix.element_size;
  ThinProduct part = product;
  if (part.ahead == 0)
    part.ahead = round_up(ceil_div(kBytesAhead, bytes), kMixedRows) * product.matrix.row_stride;
  for (Index row = 0; row < product.matrix_rows; row += kMixedRows) {
    part.matrix = product.matrix.at(row);
    part.matrix_rows = std::min(kMixedRows, product.matrix_rows - row);
    for (Index i = 0, count = 0; i < product.few_rows; i += count) {
      count = pass_rows(product.few_rows - i);
      part.few = product.few + i * product.few_stride + row * product.few_step;
      part.result = product.result + i * product.result_stride;
      if (count == 1) mix_pass<1, kAcross>(codec, part, 0);
      if (count == 2) mix_pass<2, kAcross>(codec, part, 0);
      if (count == 3) mix_pass<3, kAcross>(codec, part, 0);
    }
  }
}

template <class Run>
HWY_INLINE void with_reader(DType dtype, const Run& run) {
  if (dtype == DType::f32) return run(F32Codec{});
  if (dtype == DType::bf16) return run(Bf16Codec{});
  if (dtype == DType::f16) return run(F16Codec{});
  run(E4m3Reader{});
}

}  // namespace

void dot_rows_simd(const ThinProduct& product) {
  with_reader(product.matrix.dtype, [&](auto codec) HWY_ATTR { dot_with(codec, product); });
}

void mix_rows_simd(const ThinProduct& product) {
  with_reader(product.matrix.dtype, [&](auto codec) HWY_ATTR { mix_with(codec, product); });
}

}  // namespace kernvet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernvet::cpu {

HWY_EXPORT(dot_rows_simd);
HWY_EXPORT(mix_rows_simd);

void dot_rows(const ThinProduct& product) { HWY_DYNAMIC_DISPATCH(dot_rows_simd)(product); }

void mix_rows(const ThinProduct& product) { HWY_DYNAMIC_DISPATCH(mix_rows_simd)(product); }

}  // namespace kernvet::cpu
#endif
