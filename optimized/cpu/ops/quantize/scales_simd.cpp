// Measures the blocks of a row, and turns each measure into a scale.
#include <algorithm>
#include <bit>
#include <limits>

#include "optimized/cpu/ops/quantize/blocks.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "optimized/cpu/ops/quantize/scales_simd.cpp"
#include <hwy/foreach_target.h>

#include "optimized/cpu/blocks/codecs-inl.h"
#include "optimized/cpu/blocks/row_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kernvet::cpu::HWY_NAMESPACE {
namespace {

// The bits of magnitudes are in the order of their values, so they are compared as they are stored.
// With 1 added to its exponent, a magnitude that is not finite turns negative, and never wins.
template <class Codec, int kFractionBits>
class Maxima {
 public:
  using Stored =
      std::conditional_t<sizeof(typename Codec::Stored) == 4, std::int32_t, std::int16_t>;

  explicit Maxima(const BlockedRow& row)
      : x_(reinterpret_cast<const Stored*>(row.x.data)), block_(row.block), ahead_(row.ahead) {}

  HWY_NOINLINE void raise(Index n, float* amax) const {
    Index first = 0;
#if HWY_TARGET != HWY_SCALAR
    // A vector of 16-bit elements may hold two whole blocks.
    const bool holds_two = kCount > kLanes && 2 * block_ == kCount;
    for (; (block_ % kCount == 0 || holds_two) && block_ <= (n - first) / kLanes;
         first += kLanes * block_, amax += kLanes) {
      const Raw all = holds_two ? folded<kLanes / 2>(first, kCount) : folded<kLanes>(first, block_);
      store(hn::Max(as_floats(all), load(amax)), amax);
    }
#endif
    for (; first < n; first += block_, ++amax) {
      const Index count = std::min(block_, n - first), whole = count / kCount * kCount;
      Raw largest = of_run(first, whole);
      if (whole < count) {
        Stored rest[kCount] = {};
        std::memcpy(rest, x_ + first + whole, (count - whole) * sizeof(Stored));
        largest = hn::Max(largest, keys_of(rest));
      }
      *amax = std::max(*amax, hn::GetLane(hn::MaxOfLanes(kFloat, as_floats(largest))));
    }
  }

 private:
  using Tag = hn::ScalableTag<Stored>;
  using Raw = hn::Vec<Tag>;
  static constexpr Index kCount = hn::MaxLanes(Tag());

  static HWY_INLINE Raw key_of_zero() { return hn::Set(Tag(), 1 << kFractionBits); }
  static HWY_INLINE Raw keys_of(const Stored* from) {
    const Raw all_but_sign = hn::Set(Tag(), std::numeric_limits<Stored>::max());
    return hn::And(hn::LoadU(Tag(), from), all_but_sign) + key_of_zero();
  }

  // Each f32 lane gets the largest of the elements that lay in its 32 bits.
  static HWY_INLINE Floats as_floats(Raw keys) {
    typename Codec::Stored magnitudes[kLanes];
    if constexpr (kCount == kLanes) {
      hn::StoreU(keys - key_of_zero(), Tag(), reinterpret_cast<Stored*>(magnitudes));
    } else {
#if HWY_TARGET != HWY_SCALAR
      const Bits words = hn::BitCast(kBits, keys - key_of_zero());
      const Ints larger = hn::Max(hn::BitCast(kInt, hn::ShiftRight<16>(words)),
                                  hn::And(hn::BitCast(kInt, words), ints(0xFFFF)));
      const Narrow<std::uint16_t> halves;
      hn::StoreU(hn::DemoteTo(halves, larger), halves, magnitudes);
#endif
    }
    return Codec().read(magnitudes);
  }

  HWY_INLINE Raw of_run(Index first, Index count) const {
    Raw largest = key_of_zero();
#pragma GCC unroll 2
    for (const Stored* at = x_ + first; at < x_ + first + count; at += kCount) {
      prefetch(at, ahead_);
      largest = hn::Max(largest, keys_of(at));
    }
    return largest;
  }

#if HWY_TARGET != HWY_SCALAR
  // Of kRuns runs of `count` elements, each ends in kLanes / kRuns neighbouring words of 32 bits.
  template <Index kRuns>
  HWY_INLINE Raw folded(Index first, Index count) const {
    if constexpr (kRuns == 1) {
      if (count > kCount) return of_run(first, count);
      prefetch(x_ + first, ahead_);
      return hn::Max(key_of_zero(), keys_of(x_ + first));
    } else {
      const Ints low = hn::BitCast(kInt, folded<kRuns / 2>(first, count));
      const Ints high = hn::BitCast(kInt, folded<kRuns / 2>(first + kRuns / 2 * count, count));
      return hn::Max(hn::BitCast(Tag(), hn::ConcatEven(kInt, high, low)),
                     hn::BitCast(Tag(), hn::ConcatOdd(kInt, high, low)));
    }
  }
#endif

  const Stored* x_;
  Index block_, ahead_;
};

}  // namespace

void raise_amax_simd(const BlockedRow& row, float* amax) {
  if (row.x.dtype == DType::bf16) return Maxima<Bf16Codec, 7>(row).raise(row.n, amax);
  if (row.x.dtype == DType::f16) return Maxima<F16Codec, 10>(row).raise(row.n, amax);
  Maxima<F32Codec, 23>(row).raise(row.n, amax);
}

void scales_from_amax_simd(const QuantizeOptions& options, float gain, Index count, float* values) {
  const float largest = options.format == DType::e4m3       ? 448
                        : options.format == DType::e4m3fnuz ? 240
                        : options.format == DType::e2m1     ? 6
                                                            : 57344;
  const ScaleRule rule = options.scale_rule;
  const auto power_below = [](Floats value) HWY_ATTR { return hn::And(value, splat(kInfinity)); };
  each_vector(0, count, [=](auto v) HWY_ATTR {
    const Floats amax = v.read(values);
    if (rule == ScaleRule::nvfp4) {
      const Minifloat e4m3 = minifloat_of(DType::e4m3);
      const Floats exact = amax / splat(largest) * splat(gain);
      return v.write(decode(e4m3, encode(e4m3, exact, /*saturate=*/true)), values);
    }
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

void multipliers_from_scales_simd(float gain, Index count, float* values) {
  each_vector(0, count, [=](auto v) HWY_ATTR {
    const Floats multiplier = splat(1) / (v.read(values) * splat(1 / gain));
    v.write(hn::Min(multiplier, splat(std::numeric_limits<float>::max())), values);
  });
}

}  // namespace kernvet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernvet::cpu {

HWY_EXPORT(raise_amax_simd);
HWY_EXPORT(scales_from_amax_simd);
HWY_EXPORT(multipliers_from_scales_simd);

void raise_amax(const BlockedRow& row, float* amax) {
  HWY_DYNAMIC_DISPATCH(raise_amax_simd)(row, amax);
}

void scales_from_amax(const QuantizeOptions& options, float gain, Index count, float* values) {
  HWY_DYNAMIC_DISPATCH(scales_from_amax_simd)(options, gain, count, values);
}

void multipliers_from_scales(float gain, Index count, float* values) {
  HWY_DYNAMIC_DISPATCH(multipliers_from_scales_simd)(gain, count, values);
}

}  // namespace kernvet::cpu
#endif
