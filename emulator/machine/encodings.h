// Converts between f32 and the narrower floating-point formats. The emulator checks our kernels, so
// it shares none of this with them.
#pragma once

#include <algorithm>

#include "emulator/ptx/lanes.h"

namespace kernvet::cuda::ptx {

enum class Rounding : Word { nearest, to_zero, down, up, nearest_away };

struct Encoding {
  int exponent_bits, fraction_bits;
  bool has_infinity = true, has_nan = true;

  constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  constexpr int sign_shift() const { return exponent_bits + fraction_bits; }
  // In a format that has no NaN, this is the largest value, which is what NaN converts to.
  constexpr Word nan() const { return (Word{1} << sign_shift()) - 1; }
  constexpr Word largest() const {
    return (has_infinity ? nan() >> fraction_bits << fraction_bits : nan()) - (has_nan ? 1 : 0);
  }
};
inline constexpr Encoding kF16Encoding{5, 10}, kBf16Encoding{8, 7}, kTf32Encoding{8, 10},
    kE5m2Encoding{5, 2}, kE4m3Encoding{4, 3, false}, kE2m3Encoding{2, 3, false, false},
    kE3m2Encoding{3, 2, false, false}, kE2m1Encoding{2, 1, false, false};

// E8M0 is an exponent with no sign, fraction or zero.
constexpr Word decoded_e8m0(Word code) {
  return code == 0 ? bits_of(0x1p-127F) : code == 0xFF ? 0x7FFFFFFF : code << 23;
}
constexpr Word encoded_e8m0(Word bits, bool rounds_up, bool is_finite) {
  const Word magnitude = bits & 0x7FFFFFFF;
  if (magnitude > 0x7F800000) return 0xFF;
  const bool rises = rounds_up && magnitude > decoded_e8m0(0);
  return std::min<Word>((magnitude + (rises ? 0x7FFFFF : 0)) >> 23, is_finite ? 0xFE : 0xFF);
}

// The bits of the f32 that has this code's value.
template <Encoding kEncoding>
[[gnu::always_inline]] inline Word decoded(Word code) {
  const Word magnitude = code & kEncoding.nan(), sign = code >> kEncoding.sign_shift() << 31;
  const Word shifted = magnitude << (23 - kEncoding.fraction_bits);
  // The code after the largest finite one is infinity, if the format has it. The rest are NaN.
  const Word special = kEncoding.has_infinity && magnitude == kEncoding.largest() + 1
                           ? sign | 0x7F800000
                           : 0x7FFFFFFF;
  constexpr Word kRebias = Word{127 - kEncoding.bias()} << 23;
  constexpr float kLeastStep = float_of(kRebias - ((kEncoding.fraction_bits - 1) << 23));
  const Word finite = magnitude >> kEncoding.fraction_bits == 0
                          ? bits_of(static_cast<float>(static_cast<int>(magnitude)) * kLeastStep)
                          : shifted + kRebias;
  return magnitude > kEncoding.largest() ? special : sign | finite;
}

// The code for the bits of an f32. With `is_finite`, an overflow gives the largest finite value.
template <Encoding kEncoding>
[[gnu::always_inline]] inline Word encoded(Word bits, Rounding rounding, bool is_finite) {
  constexpr int kLeastNormal = 128 - kEncoding.bias();  // as an f32's stored exponent
  const Word magnitude = bits & 0x7FFFFFFF, sign = bits >> 31;
  if (magnitude > 0x7F800000) return kEncoding.nan();
  const int exponent = std::max<int>(magnitude >> 23, 1);
  const Word significand = magnitude - ((exponent - 1) << 23);
  const int dropped =
      std::min(23 - kEncoding.fraction_bits + std::max(kLeastNormal - exponent, 0), 30);
  const Word half = Word{1} << (dropped - 1);
  const bool goes_out = rounding == (sign != 0 ? Rounding::down : Rounding::up);
  const Word push = rounding == Rounding::nearest        ? half - 1 + (significand >> dropped & 1)
                    : rounding == Rounding::nearest_away ? half
                    : goes_out                           ? 2 * half - 1
                                                         : 0;
  Word code = ((significand + push) >> dropped) +
              (std::max(exponent - kLeastNormal, 0) << kEncoding.fraction_bits);
  if (code > kEncoding.largest())
    code = kEncoding.largest() + (is_finite || (push == 0 && magnitude != 0x7F800000) ? 0 : 1);
  return sign << kEncoding.sign_shift() | code;
}

}  // namespace kernvet::cuda::ptx
