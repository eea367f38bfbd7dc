// Vector helpers, compiled once per SIMD target. Highway's own exp and tanh cover inputs that never
// occur here, at about twice the cost.

// Highway includes this file again for each target.
#if defined(KERNVET_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNVET_SIMD_MATH_INL_H
#undef KERNVET_SIMD_MATH_INL_H
#else
#define KERNVET_SIMD_MATH_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <limits>

#include "reference/spec/dtype.h"

HWY_BEFORE_NAMESPACE();
namespace kernvet::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using IntTag = hn::RebindToSigned<FloatTag>;
using BitsTag = hn::RebindToUnsigned<FloatTag>;
using Floats = hn::Vec<FloatTag>;
using Ints = hn::Vec<IntTag>;
using Bits = hn::Vec<BitsTag>;

inline constexpr FloatTag kFloat;
inline constexpr IntTag kInt;
inline constexpr BitsTag kBits;
inline constexpr Index kLanes = hn::MaxLanes(kFloat);
inline constexpr bool kHasPairs = HWY_ARCH_X86 && kLanes == 16;  // see add_product
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Floats splat(float value) { return hn::Set(kFloat, value); }
HWY_INLINE Floats load(const float* from) { return hn::LoadU(kFloat, from); }
HWY_INLINE void store(Floats values, float* to) { hn::StoreU(values, kFloat, to); }
// The place may lie beyond the tensor: a prefetch never faults.
template <class T>
HWY_INLINE void prefetch(const T* from, Index ahead) {
  __builtin_prefetch(from + ahead);
}
HWY_INLINE float sum_of(Floats values) { return hn::GetLane(hn::SumOfLanes(kFloat, values)); }

// With kPairs, each lane of `a` and `b` holds two bf16, and both products are added.
template <bool kPairs>
HWY_INLINE Floats add_product(Floats a, Floats b, Floats sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  // Highway 1.0 has no target with this instruction.
  if constexpr (kPairs) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
#endif
  return hn::MulAdd(a, b, sum);
}

// Within 1 ulp for x up to 88; 0 below -87.3 and at -inf; NaN stays NaN.
HWY_INLINE Floats exp(Floats x) {
  // x = n ln 2 + r. Adding 1.5 * 2^23 rounds n into the low bits, with f32's bias already on it.
  const Floats magic = splat(0x1.8p23F + 127);
  const Floats shifted = hn::MulAdd(x, splat(0x1.715476p0F), magic);
  const Floats n = shifted - magic;
  Floats r = hn::NegMulAdd(n, splat(0x1.62E4p-1F), x);
  r = hn::NegMulAdd(n, splat(0x1.7F7D1Cp-20F), r);
  // A minimax fit of e^r on |r| <= ln 2 / 2.
  Floats sum = hn::MulAdd(splat(0x1.6A23EEp-10F), r, splat(0x1.123A0Cp-7F));
  sum = hn::MulAdd(sum, r, splat(0x1.5558F2p-5F));
  sum = hn::MulAdd(sum, r, splat(0x1.555492p-3F));
  sum = hn::MulAdd(sum, r, splat(0x1.FFFFFCp-2F));
  sum = hn::MulAdd(sum, r, splat(1));
  sum = hn::MulAdd(sum, r, splat(1));
  const Floats power = hn::BitCast(kFloat, hn::ShiftLeft<23>(hn::BitCast(kBits, shifted)));
  return hn::IfThenZeroElse(x < splat(-87.3F), sum * power);
}

HWY_INLINE Floats tanh(Floats x) {
  const Floats e = exp(hn::Abs(x) * splat(-2));
  const Floats far = hn::CopySignToAbs((splat(1) - e) / (splat(1) + e), x);
  // Near zero 1 - e cancels, so the Taylor series takes over.
  const Floats square = x * x;
  Floats series = hn::MulAdd(splat(-1382.0F / 155925), square, splat(62.0F / 2835));
  series = hn::MulAdd(series, square, splat(-17.0F / 315));
  series = hn::MulAdd(series, square, splat(2.0F / 15));
  series = hn::MulAdd(series, square, splat(-1.0F / 3));
  return hn::IfThenElse(hn::Abs(x) < splat(0.35F), hn::MulAdd(series * square, x, x), far);
}

}  // namespace kernvet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
