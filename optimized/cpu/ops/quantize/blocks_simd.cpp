#include <algorithm>
#include <cmath>

#include "optimized/cpu/ops/quantize/blocks.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "optimized/cpu/ops/quantize/blocks_simd.cpp"
#include <hwy/foreach_target.h>

#include "optimized/cpu/blocks/codecs-inl.h"
#include "optimized/cpu/blocks/row_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kernvet::cpu::HWY_NAMESPACE {
namespace {

template <class Codec>
struct Reader {
  using Stored = typename Codec::Stored;
  Codec codec;
  const Stored* x;
  Index ahead;

  HWY_INLINE Floats operator()(WholeVector v) const {
    __builtin_prefetch(x + v.at + ahead, 0, 2);
    return codec.read(x + v.at);
  }
  HWY_INLINE Floats operator()(PartialVector v) const {
    Stored lanes[kLanes] = {};
    std::copy_n(x + v.at, v.count, lanes);
    return codec.read(lanes);
  }
};

template <class Run>
HWY_INLINE void with_reader(const BlockedRow& row, const Run& run) {
  const auto* halves = reinterpret_cast<const std::uint16_t*>(row.x.data);
  if (row.x.dtype == DType::bf16) return run(Reader<Bf16Codec>{{}, halves, row.ahead});
  if (row.x.dtype == DType::f16) return run(Reader<F16Codec>{{}, halves, row.ahead});
  run(Reader<F32Codec>{{}, row.x.floats(), row.ahead});
}

// The bits of magnitudes are in the order of their values, and integer Max is the quicker.
HWY_INLINE Ints raised(Ints largest, Floats values) {
  const Ints magnitude = hn::BitCast(kInt, hn::Abs(values));
  return hn::Max(largest, hn::IfThenElseZero(magnitude < ints(0x7F800000), magnitude));
}

// Each of kBlocks blocks of whole vectors ends in kLanes / kBlocks neighbouring lanes.
template <Index kBlocks, class Read>
HWY_INLINE auto block_maxima(const Read& read, Index first, Index block) {
  if constexpr (kBlocks == 1) {
    Ints largest = ints(0);
    for (Index at = first; at < first + block; at += kLanes)
      largest = raised(largest, read(WholeVector{at}));
    return largest;
  } else {
#if HWY_TARGET != HWY_SCALAR
    const auto low = block_maxima<kBlocks / 2>(read, first, block);
    const auto high = block_maxima<kBlocks / 2>(read, first + kBlocks / 2 * block, block);
    return hn::Max(hn::ConcatEven(kInt, high, low), hn::ConcatOdd(kInt, high, low));
#endif
  }
}

template <class Read>
HWY_NOINLINE void raise_with(const Read read, Index n, Index block, float* amax) {
  Index first = 0;
  for (; block % kLanes == 0 && block <= (n - first) / kLanes; first += kLanes * block) {
    const Floats largest = hn::BitCast(kFloat, block_maxima<kLanes>(read, first, block));
    store(hn::Max(largest, load(amax)), amax);
    amax += kLanes;
  }
  for (; first < n; first += block, ++amax) {
    const Index end = first + std::min(block, n - first);
    Ints even = hn::BitCast(kInt, splat(*amax)), odd = even;
    Index at = first;
    for (; at + 2 * kLanes <= end; at += 2 * kLanes) {
      even = raised(even, read(WholeVector{at}));
      odd = raised(odd, read(WholeVector{at + kLanes}));
    }
    each_vector(at, end, [&](auto v) HWY_ATTR { even = raised(even, read(v)); });
    *amax = hn::GetLane(hn::MaxOfLanes(kFloat, hn::BitCast(kFloat, hn::Max(even, odd))));
  }
}

// Calls step(vector, its scale).
template <class Step>
HWY_INLINE void each_scaled(Index n, Index block, const float* scales, const Step& step) {
  Index first = 0;
  // The short blocks of MX and NVFP4 would spend their time on the general loop's ends.
  if (block == 16 || block == 32) {
    for (const Index shift = block == 16 ? 4 : 5; first < n / block * block; first += kLanes)
      step(WholeVector{first}, splat(scales[first >> shift]));
    scales += n / block;
  }
  for (; first < n; first += block, ++scales) {
    const Floats scale = splat(*scales);
    each_vector(
        first,
        first + std::min(block, n - first), [&](auto v) HWY_ATTR __attribute__((always_inline)) {
          step(v, scale);
        });
  }
}

constexpr Index kCodesAhead = 1024;

// The format is a constant, so that its shifts and limits are too.
template <DType kFormat, class Read>
HWY_NOINLINE void encode_with(const Read read, Index n, Index block, const float* scales,
                              bool saturate, std::uint8_t* codes) {
  const MinifloatCodec<std::uint8_t> codec{minifloat_of(kFormat), saturate};
  each_scaled(
      n, block, scales, [=](auto v, Floats scale) HWY_ATTR __attribute__((always_inline)) {
        if constexpr (std::is_same_v<decltype(v), WholeVector>) {
          prefetch(codes + v.at, kCodesAhead);
          codec.write(read(v) / scale, codes + v.at);
        } else {
          std::uint8_t lanes[kLanes];
          codec.write(read(v) / scale, lanes);
          std::copy_n(lanes, v.count, codes + v.at);
        }
      });
}

}  // namespace

void raise_amax_simd(const BlockedRow& row, float* amax) {
  with_reader(row, [&](auto read) HWY_ATTR { raise_with(read, row.n, row.block, amax); });
}

void scales_from_amax_simd(const QuantizeOptions& options, Index count, float* values) {
  const float largest = options.format == DType::e4m3       ? 448
                        : options.format == DType::e4m3fnuz ? 240
                        : options.format == DType::e2m1     ? 6
                                                            : 57344;
  const ScaleRule rule = options.scale_rule;
  const auto power_below = [](Floats value) HWY_ATTR { return hn::And(value, splat(kInfinity)); };
  each_vector(0, count, [=](auto v) HWY_ATTR {
    const Floats amax = v.read(values);
    if (rule == ScaleRule::mx) {
      const Floats scale = power_below(amax) / power_below(splat(largest));
      return v.write(hn::Max(scale, splat(0x1p-127F)), values);
    }
    Floats scale = hn::Max(amax / splat(largest), splat(0x1p-126F));
    // Any fraction bit carries into the exponent.
    if (rule != ScaleRule::amax)
      scale = power_below(hn::BitCast(kFloat, hn::BitCast(kInt, scale) + ints(0x7FFFFF)));
    v.write(hn::IfThenElse(amax == splat(0), splat(1), scale), values);
  });
}

void encode_fp8_simd(const BlockedRow& row, const float* scales, bool saturate, const Rows& codes) {
  with_reader(row, [&](auto read) HWY_ATTR {
    using Read = decltype(read);
    const auto encode = codes.dtype == DType::e4m3       ? encode_with<DType::e4m3, Read>
                        : codes.dtype == DType::e5m2     ? encode_with<DType::e5m2, Read>
                        : codes.dtype == DType::e4m3fnuz ? encode_with<DType::e4m3fnuz, Read>
                                                         : encode_with<DType::e5m2fnuz, Read>;
    encode(read, row.n, row.block, scales, saturate, reinterpret_cast<std::uint8_t*>(codes.data));
  });
}

void apply_scales_simd(const BlockedRow& row, const float* scales, bool multiplies, float* out) {
  with_reader(row, [&](auto read) HWY_ATTR {
    each_scaled(row.n, row.block, scales, [=](auto v, Floats scale) HWY_ATTR {
      v.write(multiplies ? read(v) * scale : read(v) / scale, out);
    });
  });
}

}  // namespace kernvet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernvet::cpu {

HWY_EXPORT(raise_amax_simd);
HWY_EXPORT(scales_from_amax_simd);
HWY_EXPORT(encode_fp8_simd);
HWY_EXPORT(apply_scales_simd);

void raise_amax(const BlockedRow& row, float* amax) {
  HWY_DYNAMIC_DISPATCH(raise_amax_simd)(row, amax);
}

void scales_from_amax(const QuantizeOptions& options, Index count, float* values) {
  HWY_DYNAMIC_DISPATCH(scales_from_amax_simd)(options, count, values);
}

void encode_fp8(const BlockedRow& row, const float* scales, bool saturate, const Rows& codes) {
  HWY_DYNAMIC_DISPATCH(encode_fp8_simd)(row, scales, saturate, codes);
}

void apply_scales(const BlockedRow& row, const float* scales, bool multiplies, float* out) {
  HWY_DYNAMIC_DISPATCH(apply_scales_simd)(row, scales, multiplies, out);
}

}  // namespace kernvet::cpu
#endif
