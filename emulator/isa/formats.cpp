#include "emulator/isa/formats.h"

#include <cfenv>
#include <cmath>

namespace kernvet::cuda::ptx {
namespace {

struct Format {
  int exponent_bits, fraction_bits;
  bool has_infinity = true;

  constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  constexpr int sign_shift() const { return exponent_bits + fraction_bits; }
  constexpr Word nan() const { return (Word{1} << sign_shift()) - 1; }
  constexpr Word largest() const {
    return (has_infinity ? nan() >> fraction_bits << fraction_bits : nan()) - 1;
  }
};
constexpr Format kF16Format{5, 10}, kBf16Format{8, 7}, kTf32Format{8, 10}, kE5m2Format{5, 2},
    kE4m3Format{4, 3, false};

template <Format kFormat>
[[gnu::always_inline]] inline Word decoded(Word code) {
  const Word magnitude = code & kFormat.nan(), sign = code >> kFormat.sign_shift() << 31;
  const Word shifted = magnitude << (23 - kFormat.fraction_bits);
  // The least code beyond the largest is infinity, where there is one.
  const Word special =
      kFormat.has_infinity && magnitude == kFormat.largest() + 1 ? sign | 0x7F800000 : 0x7FFFFFFF;
  constexpr Word kRebias = Word{127 - kFormat.bias()} << 23;
  constexpr float kLeastStep = float_of(kRebias - ((kFormat.fraction_bits - 1) << 23));
  const Word finite = magnitude >> kFormat.fraction_bits == 0
                          ? bits_of(static_cast<float>(static_cast<int>(magnitude)) * kLeastStep)
                          : shifted + kRebias;
  return magnitude > kFormat.largest() ? special : sign | finite;
}

template <Format kFormat>
[[gnu::always_inline]] inline Word encoded(Word bits, Rounding rounding, bool is_finite) {
  constexpr int kLeastNormal = 128 - kFormat.bias();  // as an f32's stored exponent
  const Word magnitude = bits & 0x7FFFFFFF, sign = bits >> 31;
  if (magnitude > 0x7F800000) return kFormat.nan();
  const int exponent = std::max<int>(magnitude >> 23, 1);
  const Word significand = magnitude - ((exponent - 1) << 23);
  const int dropped =
      std::min(23 - kFormat.fraction_bits + std::max(kLeastNormal - exponent, 0), 30);
  const Word half = Word{1} << (dropped - 1);
  const bool goes_out = rounding == (sign != 0 ? Rounding::down : Rounding::up);
  const Word push = rounding == Rounding::nearest        ? half - 1 + (significand >> dropped & 1)
                    : rounding == Rounding::nearest_away ? half
                    : goes_out                           ? 2 * half - 1
                                                         : 0;
  Word code = ((significand + push) >> dropped) +
              (std::max(exponent - kLeastNormal, 0) << kFormat.fraction_bits);
  if (code > kFormat.largest())
    code = kFormat.largest() + (is_finite || (push == 0 && magnitude != 0x7F800000) ? 0 : 1);
  return sign << kFormat.sign_shift() | code;
}

template <Format kFormat>
Map decoder_of() {
  return lanewise_with_fma(
      [](Word codes, Word shift) { return decoded<kFormat>(codes >> shift % 32); });
}

template <Format kFormat>
Map encoder_of(Rounding rounding) {
  constexpr int kShift = kFormat.sign_shift() == kTf32Format.sign_shift() ? 13 : 0;
  if (rounding == Rounding::nearest) {
    return lanewise_with_fma([](Word bits, Word is_finite) {
      return encoded<kFormat>(bits, Rounding::nearest, is_finite != 0) << kShift;
    });
  }
  return lanewise([](Word bits, Word is_finite, Word how) {
    return encoded<kFormat>(bits, static_cast<Rounding>(how), is_finite != 0) << kShift;
  });
}

void run_rounded(const Step& step, Warp& warp, Word lanes) {
  const auto rounding = step.as<Rounding>();
  std::fesetround(rounding == Rounding::to_zero ? FE_TOWARDZERO
                  : rounding == Rounding::down  ? FE_DOWNWARD
                                                : FE_UPWARD);
  run_map(step, warp, lanes);
  std::fesetround(FE_TONEAREST);
}

}  // namespace

std::optional<Rounding> take_rounding(Decoder& d) {
  const int index = d.take_one_of({"rn", "rz", "rm", "rp", "rna"});
  return index < 0 ? std::nullopt : std::optional(static_cast<Rounding>(index));
}

float rounded_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || value != value) return nearest;
  return float_of((bits_of(nearest) - (std::abs(nearest) > std::abs(value) ? 1 : 0)) | 1);
}

float value_of_half(Word code, DType format) {
  return float_of(format == DType::f16 ? decoded<kF16Format>(code) : code << 16);
}

Word half_nearest(float value, DType format) {
  return format == DType::f16 ? encoded<kF16Format>(bits_of(value), Rounding::nearest, false)
                              : encoded<kBf16Format>(bits_of(value), Rounding::nearest, false);
}

Operand widened(Decoder& d, const Operand& value, const Type& type, int half) {
  if (type.format == DType::f32 || type.format == DType::f64) return value;
  if (type.format == DType::bf16) {
    return d.compute(half == 0 ? lanewise([](Word a) { return a << 16; })
                               : lanewise([](Word a) { return a & 0xFFFF0000; }),
                     {value});
  }
  return d.compute(type.format == DType::f16    ? decoder_of<kF16Format>()
                   : type.format == DType::e4m3 ? decoder_of<kE4m3Format>()
                                                : decoder_of<kE5m2Format>(),
                   {value, d.constant(half * type.bits / type.packed)});
}

Operand narrowed(Decoder& d, const Operand& value, const Type& type, Rounding rounding,
                 bool is_finite) {
  if (type == kF32 || type == kF64) return value;
  const Map map = type == kTf32                ? encoder_of<kTf32Format>(rounding)
                  : type.format == DType::bf16 ? encoder_of<kBf16Format>(rounding)
                  : type.format == DType::f16  ? encoder_of<kF16Format>(rounding)
                  : type.format == DType::e4m3 ? encoder_of<kE4m3Format>(rounding)
                                               : encoder_of<kE5m2Format>(rounding);
  return d.compute(map, {value, d.constant(is_finite ? 1 : 0), d.constant(Word(rounding))});
}

Operand packed(Decoder& d, const Operand& low, const Operand& high, int bits_each) {
  const Operand result =
      d.compute(bits_each == 8    ? lanewise([](Word a, Word b) { return (a & 0xFF) | b << 8; })
                : bits_each == 16 ? lanewise([](Word a, Word b) { return (a & 0xFFFF) | b << 16; })
                                  : lanewise([](Word a, Word b) { return a | Wide{b} << 32; }),
                {low, high}, bits_each == 32);
  d.kernel().steps.back().passes =
      Step::Passes::if_both;  // the undefined half may be dropped later
  return result;
}

Operand flushed(Decoder& d, const Operand& value, bool is_wanted, DType format) {
  if (!is_wanted || value.is_wide) return value;
  const Map map = lanewise([](Word a, std::int32_t least) {
    return static_cast<std::int32_t>(a & 0x7FFFFFFF) < least ? a & 0x80000000 : a;
  });
  return d.compute(map, {value, d.constant(bits_of(format == DType::f16 ? 0x1p-14F : 0x1p-126F))});
}

Operand saturated(Decoder& d, const Operand& value, bool is_wanted) {
  if (!is_wanted) return value;
  return d.compute(value.is_wide ? lanewise([](double a) { return a > 0 ? std::min(a, 1.0) : 0; })
                                 : lanewise([](float a) { return a > 0 ? std::min(a, 1.0F) : 0; }),
                   {value}, value.is_wide);
}

Operand rectified(Decoder& d, const Operand& value, bool is_wanted) {
  if (!is_wanted) return value;
  d.require(!value.is_wide);
  return d.compute(lanewise([](float a) { return a <= 0 ? 0 : a; }), {value});
}

Operand compute_rounded(Decoder& d, Rounding rounding, Map map, const std::vector<Operand>& sources,
                        bool is_wide) {
  d.require(rounding != Rounding::nearest_away);
  const Operand result = d.compute(map, sources, is_wide);
  if (rounding == Rounding::nearest) return result;
  Step& step = d.kernel().steps.back();
  step.run = run_rounded;
  step.payload = rounding;
  return result;
}

void decode_elementwise(Decoder& d, const Type& type, int sources,
                        const std::function<Operand(const std::vector<Operand>&)>& compute) {
  d.require(type == kF32 || type == kF64 || type.is_half());
  const bool flushes = d.take("ftz"), saturates = d.take("sat"), rectifies = d.take("relu");
  std::vector<Operand> elements;
  for (int half = 0; half < type.packed; ++half) {
    std::vector<Operand> values;
    for (int i = 1; i <= sources; ++i)
      values.push_back(flushed(d, widened(d, d.source(i, type), type, half), flushes, type.format));
    const Operand value = rectified(d, saturated(d, compute(values), saturates), rectifies);
    elements.push_back(
        narrowed(d, flushed(d, value, flushes, type.format), type, Rounding::nearest));
  }
  const Operand value = type.packed == 2 ? packed(d, elements[0], elements[1], 16) : elements[0];
  d.assign(d.result(0, type), value);
}

}  // namespace kernvet::cuda::ptx
