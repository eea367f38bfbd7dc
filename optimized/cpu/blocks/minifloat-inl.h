// f16, FP8 and FP4 codes to and from f32, in integer arithmetic. Highway has no FP8, and without
// F16C its f16 conversions mishandle rounding and Inf.

#if defined(KERNVET_MINIFLOAT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNVET_MINIFLOAT_INL_H
#undef KERNVET_MINIFLOAT_INL_H
#else
#define KERNVET_MINIFLOAT_INL_H
#endif

#include "optimized/cpu/blocks/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kernvet::cpu::HWY_NAMESPACE {

// Codes sit in the low bits of 32-bit lanes.
struct Minifloat {
  int sign_shift;
  int fraction_bits;
  int bias;
  int largest_code;
  int overflow_code;  // Inf, or NaN where there is none
  int nan_code;

  constexpr bool has_infinity() const { return overflow_code != nan_code; }
  constexpr bool unsigned_zero() const { return nan_code == 1 << sign_shift; }
};

constexpr Minifloat minifloat_of(DType dtype) {
  switch (dtype) {
    case DType::e4m3: return {7, 3, 7, 0x7E, 0x7F, 0x7F};
    case DType::e5m2: return {7, 2, 15, 0x7B, 0x7C, 0x7F};
    case DType::e4m3fnuz: return {7, 3, 8, 0x7F, 0x80, 0x80};
    case DType::e5m2fnuz: return {7, 2, 16, 0x7F, 0x80, 0x80};
    case DType::e2m1: return {3, 1, 1, 7, 7, 7};  // only to encode: it has no Inf and no NaN
    default: return {15, 10, 15, 0x7BFF, 0x7C00, 0x7FFF};
  }
}

HWY_INLINE Ints ints(int value) { return hn::Set(kInt, value); }
HWY_INLINE Floats power_of_two(int exponent) {
  return hn::BitCast(kFloat, ints((exponent + 127) << 23));
}

HWY_INLINE Floats decode(const Minifloat& format, Ints codes) {
  const Ints magnitude = hn::And(codes, ints((1 << format.sign_shift) - 1));
  const Ints normal =
      hn::ShiftLeftSame(magnitude, 23 - format.fraction_bits) + ints((127 - format.bias) << 23);
  const Floats subnormal =
      hn::ConvertTo(kFloat, magnitude) * power_of_two(1 - format.bias - format.fraction_bits);
  Ints bits = hn::IfThenElse(magnitude < ints(1 << format.fraction_bits),
                             hn::BitCast(kInt, subnormal), normal);
  const auto special = format.unsigned_zero() ? codes == ints(format.nan_code)
                                              : magnitude > ints(format.largest_code);
  bits = hn::IfThenElse(special, ints(0x7FC00000), bits);
  if (format.has_infinity()) {
    bits = hn::IfThenElse(magnitude == ints(format.overflow_code), ints(0x7F800000), bits);
  }
  const Ints sign = hn::ShiftLeftSame(hn::Xor(codes, magnitude), 31 - format.sign_shift);
  return hn::BitCast(kFloat, hn::Or(bits, sign));
}

// Rounds to nearest even.
HWY_INLINE Ints encode(const Minifloat& format, Floats values, bool saturate) {
  const int dropped = 23 - format.fraction_bits;
  const Ints bits = hn::BitCast(kInt, hn::Abs(values));
  const Ints odd = hn::And(hn::ShiftRightSame(bits, dropped), ints(1));
  const Ints rebased = bits + ints((1 << (dropped - 1)) - 1 - ((127 - format.bias) << 23));
  const Ints normal = hn::ShiftRightSame(rebased + odd, dropped);
  // Beside a number whose ulp is the smallest step, the FPU rounds a subnormal for us.
  const Floats anchor = power_of_two(1 - format.bias + dropped);
  const Ints subnormal = hn::BitCast(kInt, hn::Abs(values) + anchor) - hn::BitCast(kInt, anchor);
  Ints codes = hn::IfThenElse(bits < ints((128 - format.bias) << 23), subnormal, normal);
  codes = hn::Min(codes, ints(saturate ? format.largest_code : format.overflow_code));
  codes = hn::IfThenElse(bits > ints(0x7F800000), ints(format.nan_code), codes);
  Ints sign = hn::And(hn::ShiftRight<31>(hn::BitCast(kInt, values)), ints(1 << format.sign_shift));
  if (format.unsigned_zero()) sign = hn::IfThenZeroElse(codes == ints(0), sign);
  return hn::Or(codes, sign);
}

}  // namespace kernvet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
