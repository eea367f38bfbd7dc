// f16 and FP8 codes to and from f32, in integer arithmetic that every GPU and the host share.
#pragma once

#include <bit>
#include <cstdint>

#include "reference/spec/dtype.h"

namespace kernvet::cuda {

using Word = std::uint32_t;

constexpr Word bits_of(float value) { return std::bit_cast<Word>(value); }
constexpr float float_of(Word bits) { return std::bit_cast<float>(bits); }

struct Minifloat {
  int sign_shift;
  int fraction_bits;
  int bias;
  Word largest_code;
  Word overflow_code;  // Inf, or NaN where there is none
  Word nan_code;

  static constexpr Minifloat of(DType dtype) {
    switch (dtype) {
      case DType::e4m3: return {7, 3, 7, 0x7E, 0x7F, 0x7F};
      case DType::e5m2: return {7, 2, 15, 0x7B, 0x7C, 0x7F};
      case DType::e4m3fnuz: return {7, 3, 8, 0x7F, 0x80, 0x80};
      case DType::e5m2fnuz: return {7, 2, 16, 0x7F, 0x80, 0x80};
      default: return {15, 10, 15, 0x7BFF, 0x7C00, 0x7FFF};
    }
  }

  constexpr Word sign_bit() const { return Word{1} << sign_shift; }

  constexpr float decode(Word code) const {
    const Word magnitude = code & (sign_bit() - 1), sign = (code & sign_bit()) << (31 - sign_shift);
    if (code == nan_code || magnitude > largest_code) {
      const bool infinite = magnitude == overflow_code && overflow_code != nan_code;
      return float_of(sign | (infinite ? 0x7F800000U : 0x7FC00000U));
    }
    // As an f32 with the wrong bias, subnormal where the code is.
    return float_of(sign | magnitude << (23 - fraction_bits)) * float_of((254 - bias) << 23);
  }

  // Rounds to nearest even.
  constexpr Word encode(float value, bool saturate) const {
    const int dropped = 23 - fraction_bits;
    const Word bits = bits_of(value) & 0x7FFFFFFF;
    if (bits > 0x7F800000) return nan_code;
    // Beside a number whose ulp is the smallest step, the FPU rounds a subnormal for us.
    const float anchor = float_of((128 - bias + dropped) << 23);
    const Word half = (Word{1} << (dropped - 1)) - 1 + (bits >> dropped & 1);
    Word code = bits < static_cast<Word>(128 - bias) << 23
                    ? bits_of(float_of(bits) + anchor) - bits_of(anchor)
                    : (bits + half - ((127 - bias) << 23)) >> dropped;
    if (code > largest_code) code = saturate ? largest_code : overflow_code;
    if (code == 0 && nan_code == sign_bit()) return 0;
    return code | bits_of(value) >> 31 << sign_shift;
  }
};

// An E2M1 code counts the midpoints that its magnitude has passed. At a tie, the odd codes move on.
// NaN becomes +6.
constexpr Word encode_fp4(float value) {
  const float size = float_of(bits_of(value) & 0x7FFFFFFF);
  if (bits_of(size) > 0x7F800000) return 7;
  const Word below_2 =
      Word{size > 0.25F} + Word{size >= 0.75F} + Word{size > 1.25F} + Word{size >= 1.75F};
  return below_2 + Word{size > 2.5F} + Word{size >= 3.5F} + Word{size > 5} +
         (bits_of(value) >> 31 << 3);
}

// The E4M3 code of the same value.
constexpr Word fp4_as_e4m3(Word code) {
  return static_cast<Word>(0x4C4844403C383000ULL >> (code & 7) * 8 & 0xFF) | (code & 8) << 4;
}

}  // namespace kernvet::cuda
