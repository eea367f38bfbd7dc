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

// A pass keeps up to kPassRows × kAcross vectors of sums in registers.
constexpr Index kPassRows = kLanes == 16 ? 6 : 3, kAcross = 4;
constexpr Index kChunk = 1024;       // this much of four rows stays in L1 between passes
constexpr Index kMixedRows = 16;     // as do this many whole rows
constexpr Index kBytesAhead = 4096;  // covers the latency of memory
constexpr Index kLongRow = 384;
template <class Stored>
constexpr Index kAhead = kBytesAhead / sizeof(Stored);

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

// Reads pairs of bf16 as they lie, and notes a subnormal, which the dot instruction takes for 0.
struct Bf16Pairs : F32Codec {
  std::atomic<bool>* met_subnormal;
};

// A chunk of four rows of the matrix.
template <class Codec, bool kScaled>
struct FourRows {
  using Stored = typename Codec::Stored;

  Codec codec;
  const Stored* rows[kAcross];
  const float* scales[kAcross];  // of the whole rows
  int scale_shift;
  Index first, width;  // of the chunk

  // Calls visit() for each chunk of the rows from `row` on, which lie `apart`. Past the matrix's
  // end, its last row is taken again.
  template <class Visit>
  HWY_INLINE void each_chunk(const ThinProduct& product, Index row, Index apart,
                             const Visit& visit) {
    const ThinScales& all = product.scales;
#pragma GCC unroll 4
    for (int j = 0; j < kAcross; ++j) {
      const Index own = std::min(row + j * apart, product.matrix_rows - 1);
      rows[j] =
          reinterpret_cast<const Stored*>(product.matrix.data) + own * product.matrix.row_stride;
      if constexpr (kScaled)
        scales[j] = all.values + (all.first_row + own) / all.rows_each * all.row_stride;
    }
    for (first = 0; first < product.width; first += kChunk) {
      width = std::min(kChunk, product.width - first);
      visit();
#pragma GCC unroll 4
      for (const Stored*& own : rows) own += width / kValuesIn<Codec>;
    }
  }

  HWY_INLINE Floats scaled(Floats values, int j, Index at) const {
    if constexpr (kScaled) return values * splat(scales[j][(first + at) >> scale_shift]);
    return values;
  }
};

// Four places that are fetched beside a pass. Each moves by `step` for kLanePad values of a row.
template <class Stored>
struct Upcoming {
  const Stored* first;
  Index stride, step;

  HWY_INLINE void operator()(Index steps) {
#pragma GCC unroll 4
    for (int j = 0; j < kAcross; ++j) prefetch(first, j * stride);
    first += steps * step;
  }
};

template <int kRows, class Codec, bool kScaled, class Fetch>
HWY_INLINE void dot_pass(const FourRows<Codec, kScaled>& four, Fetch&& fetch, const float* few,
                         Index stride, float* result, Index result_stride) {
  using Stored = typename Codec::Stored;
  Floats sums[kRows][kAcross];
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kAcross; ++i) sums[i / kAcross][i % kAcross] = splat(0);
  constexpr bool kPairs = std::is_same_v<Codec, Bf16Pairs>;
  // Without its sign, and less 1, a zero becomes the largest code and a subnormal one of the least.
  const hn::ScalableTag<std::uint16_t> halves;
  [[maybe_unused]] auto least = hn::Set(halves, 0xFFFF);
  const auto watched = [&](Floats values) HWY_ATTR __attribute__((always_inline)) {
    if constexpr (kPairs) {
      const auto codes = hn::BitCast(halves, values);
      least = hn::Min(least, codes + codes - hn::Set(halves, 1));
    }
    return values;
  };
  const auto add = [&](Index at, const auto& read) HWY_ATTR __attribute__((always_inline)) {
    // The inner loop runs over whichever are fewer, since those stay in registers.
    constexpr bool kRowsInside = kRows <= kAcross;
    Floats values[kAcross];
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kAcross; ++i) {
      const int r = kRowsInside ? i % kRows : i / kAcross;
      const int j = kRowsInside ? i / kRows : i % kAcross;
      if (r == 0) values[j] = watched(read(j));
      sums[r][j] = add_product<kPairs>(load(few + r * stride + at), values[j], sums[r][j]);
    }
  };
  Index at = 0;
  // There are registers to spare for two vectors of each row.
  if constexpr ((kRows == 1 || (kLanes == 16 && kRows <= 4)) && requires { Codec::read_two; }) {
    for (; at + 2 * kLanes <= four.width; at += 2 * kLanes) {
      fetch(2 * kLanes / kLanePad);
      Floats second[kAcross];
      add(at, [&](int j) HWY_ATTR {
        Floats first;
        Codec::read_two(four.rows[j] + at, first, second[j]);
        return four.scaled(first, j, at);
      });
      add(at + kLanes, [&](int j) HWY_ATTR { return four.scaled(second[j], j, at + kLanes); });
    }
  }
  for (; at + kLanePad <= four.width; at += kLanePad) {
    fetch(1);
#pragma GCC unroll 2
    for (Index lane = 0; lane < kLanePad; lane += kLanes) {
      add(at + lane, [&](int j) HWY_ATTR {
        return four.scaled(read_at(four.codec, four.rows[j], at + lane), j, at);
      });
    }
  }
  // The end of each row, with zeros after it.
  if (at < four.width) {
    constexpr Index kEach = kValuesIn<Codec>;
    Stored ends[kAcross][kLanePad] = {};
    for (int j = 0; j < kAcross; ++j)
      std::copy(four.rows[j] + at / kEach, four.rows[j] + four.width / kEach, ends[j]);
    for (Index lane = 0; lane < kLanePad; lane += kLanes) {
      // Zero times an infinite scale would be NaN.
      const auto exists = hn::FirstN(kFloat, std::max<Index>(four.width - at - lane, 0));
      add(at + lane, [&](int j) HWY_ATTR {
        return hn::IfThenElseZero(exists, four.scaled(read_at(four.codec, ends[j], lane), j, at));
      });
    }
  }
  if constexpr (kPairs) {
    if (!hn::AllFalse(halves, least < hn::Set(halves, 0xFF))) *four.codec.met_subnormal = true;
  }
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) store_totals(sums[r], four.first > 0, result + r * result_stride);
}

// Calls pass(its first row, its row count as a constant). Passes are even, since one of 1 is slow.
template <class Pass>
HWY_INLINE void each_pass(Index rows, const Pass& pass) {
  for (Index row = 0, left = ceil_div(rows, kPassRows); left > 0; --left) {
    const Index count = left == 1 ? rows - row : ceil_div(rows - row, left);
    if (count == 1) pass(row, std::integral_constant<int, 1>());
    if (count == 2) pass(row, std::integral_constant<int, 2>());
    if (count == 3) pass(row, std::integral_constant<int, 3>());
    if constexpr (kPassRows > 3) {
      if (count == 4) pass(row, std::integral_constant<int, 4>());
      if (count == 5) pass(row, std::integral_constant<int, 5>());
      if (count == 6) pass(row, std::integral_constant<int, 6>());
    }
    row += count;
  }
}

// One row of `few` against the matrix's first 4 · apart rows, with as little as can be between
// them.
template <bool kFetches, class Codec, bool kScaled>
HWY_NOINLINE void dot_one_row(FourRows<Codec, kScaled> four, const ThinProduct product,
                              Index apart) {
  using Stored = typename Codec::Stored;
  for (Index row = 0; row < apart; ++row) {
    float sums[kAcross] = {};
    four.each_chunk(
        product, row, apart, [&]() HWY_ATTR __attribute__((always_inline)) {
          Upcoming<Stored> upcoming{four.rows[0] + kAhead<Stored> / 2,
                                    apart * product.matrix.row_stride, kLanePad / kValuesIn<Codec>};
          const auto fetch = [&](Index steps) HWY_ATTR {
            if constexpr (kFetches) upcoming(steps);
          };
          dot_pass<1>(four, fetch, product.few + four.first, 0, sums, 0);
        });
    for (int j = 0; j < kAcross; ++j) product.result[row + j * apart] = sums[j];
  }
}

template <bool kScaled, class Codec>
HWY_NOINLINE void dot_with(const Codec codec, const ThinProduct& product) {
  using Stored = typename Codec::Stored;
  constexpr Index kEach = kValuesIn<Codec>;
  const Index width = product.width, stride = product.matrix.row_stride;
  const Index rows = product.matrix_rows, passes = ceil_div(product.few_rows, kPassRows);
  // Long rows are taken one from each quarter of the matrix, which makes four unbroken streams.
  const bool spreads = product.ahead == 0 && width >= kLongRow;
  const Index apart = spreads ? rows / kAcross : 0;
  const Index ahead = product.ahead != 0
                          ? product.ahead
                          : round_up(ceil_div(kAhead<Stored> * kEach, width), kAcross) * stride;
  const Index fetch_step = ceil_div(kLanePad / kEach, passes);
  const bool is_dense = stride * kEach == width && width <= kChunk;
  FourRows<Codec, kScaled> four{.codec = codec, .scale_shift = product.scales.shift};
  // Only memory bounds a large f32 matrix, and the general loop streams that a little faster.
  const bool overhead_counts = product.may_be_cached || sizeof(Stored) < sizeof(float);
  const Index steps_done = product.few_rows == 1 && overhead_counts ? apart : 0;
  if (steps_done > 0)
    product.may_be_cached ? dot_one_row<false>(four, product, apart)
                          : dot_one_row<true>(four, product, apart);
  for (Index step = steps_done; step * kAcross < rows; ++step) {
    const bool is_spread = step < apart;
    const Index row = is_spread ? step : step * kAcross;
    float spread_sums[kMostThinRows][kAcross];
    float* sums = is_spread ? spread_sums[0] : product.result + row;
    const Index sums_stride = is_spread ? kAcross : product.result_stride;
    // Four rows that touch are fetched in the order of their addresses.
    const bool in_order = is_dense && !is_spread;
    four.each_chunk(
        product, row, is_spread ? apart : 1, [&]() HWY_ATTR __attribute__((always_inline)) {
          // A long row's next chunk comes before the next rows.
          const bool goes_on = is_spread ? passes > 1 : four.first + kChunk < width;
          Upcoming<Stored> upcoming{four.rows[0] + (goes_on     ? four.width / kEach
                                                    : is_spread ? kAhead<Stored> / 2
                                                                : ahead - four.first / kEach),
                                    is_spread  ? apart * stride
                                    : in_order ? fetch_step
                                               : stride,
                                    in_order ? kAcross * fetch_step : fetch_step};
          each_pass(
              product.few_rows, [&](Index i, auto count) HWY_ATTR __attribute__((always_inline)) {
                dot_pass<count>(four, upcoming, product.few + i * product.few_stride + four.first,
                                product.few_stride, sums + i * sums_stride, sums_stride);
              });
        });
    for (Index i = 0; is_spread && i < product.few_rows; ++i) {
      for (int j = 0; j < kAcross; ++j)
        product.result[i * product.result_stride + row + j * apart] = spread_sums[i][j];
    }
  }
}

// Up to kMixedRows rows of the matrix, and the rows of `few` and `result` that one pass takes.
template <class Stored>
struct MixedPart {
  const Stored* matrix;
  Index matrix_rows, ahead;
  const float* few;
  float* result;
};

template <int kRows, int kVectors, class Codec, class Stored>
HWY_INLINE void mix_pass(const Codec codec, const ThinProduct& product,
                         const MixedPart<Stored> part, Index column) {
  constexpr Index kLine = 64 / sizeof(Stored);
  const Index stride = product.matrix.row_stride, width = product.width;
  const Index few_step = product.few_step, few_stride = product.few_stride,
              result_stride = product.result_stride;
  for (; column + kVectors * kLanes <= width; column += kVectors * kLanes) {
    const auto* row = part.matrix + column;
    const float* few = part.few;
    // Memory is faster when asked in order, which a pass down some columns is not.
    const bool is_dense = stride == width;
    const Index fetch_step = is_dense ? kVectors * kLanes : stride;
    Index ahead = part.ahead + (is_dense ? column * (part.matrix_rows - 1) : 0);
    Floats sums[kRows][kVectors];
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = splat(0);
    for (Index left = part.matrix_rows; left > 0; --left, row += stride, few += few_step) {
      Floats weights[kRows];
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) weights[r] = splat(few[r * few_stride]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        if (v * kLanes % kLine == 0) prefetch(row + v * kLanes, ahead);
        const Floats values = codec.read(row + v * kLanes);
#pragma GCC unroll 8
        for (int r = 0; r < kRows; ++r) sums[r][v] = hn::MulAdd(weights[r], values, sums[r][v]);
      }
      ahead += fetch_step - stride;
    }
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) {
      float* to = part.result + i / kVectors * result_stride + column + i % kVectors * kLanes;
      store(load(to) + sums[i / kVectors][i % kVectors], to);
    }
  }
  if constexpr (kVectors > 1) mix_pass<kRows, kVectors / 2>(codec, product, part, column);
}

template <class Codec>
HWY_NOINLINE void mix_with(const Codec codec, const ThinProduct& product) {
  using Stored = typename Codec::Stored;
  const Index bytes = product.width * Index{sizeof(Stored)}, stride = product.matrix.row_stride;
  const Index ahead = product.ahead != 0
                          ? product.ahead
                          : round_up(ceil_div(kBytesAhead, bytes), kMixedRows) * stride;
  for (Index row = 0; row < product.matrix_rows; row += kMixedRows) {
    each_pass(
        product.few_rows, [&](Index i, auto count) HWY_ATTR __attribute__((always_inline)) {
          const MixedPart<Stored> part{
              reinterpret_cast<const Stored*>(product.matrix.data) + row * stride,
              std::min(kMixedRows, product.matrix_rows - row), ahead,
              product.few + i * product.few_stride + row * product.few_step,
              product.result + i * product.result_stride};
          mix_pass<count, kAcross>(codec, product, part, 0);
        });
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
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  if (product.met_subnormal != nullptr)
    return dot_with<false>(Bf16Pairs{{}, product.met_subnormal}, product);
#endif
  if (product.matrix.dtype == DType::e2m1) return dot_with<true>(E2m1Reader{}, product);
  if (product.scales.values != nullptr) return dot_with<true>(E4m3Reader{}, product);
  with_reader(product.matrix.dtype, [&](auto codec) HWY_ATTR { dot_with<false>(codec, product); });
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
