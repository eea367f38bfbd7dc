#include "emulator/isa/formats.h"

#include <cfenv>
#include <cmath>

namespace kernvet::cuda::ptx {
namespace {

template <Encoding kEncoding>
Map decoder_of() {
  return lanewise([](Word codes, Word shift) { return decoded<kEncoding>(codes >> shift % 32); });
}

template <Encoding kEncoding>
Map encoder_of(Rounding rounding) {
  constexpr int kShift = kEncoding.sign_shift() == kTf32Encoding.sign_shift() ? 13 : 0;
  if (rounding == Rounding::nearest) {
    return lanewise([](Word bits, Word is_finite) {
      return encoded<kEncoding>(bits, Rounding::nearest, is_finite != 0) << kShift;
    });
  }
  return lanewise([](Word bits, Word is_finite, Word how) {
    return encoded<kEncoding>(bits, static_cast<Rounding>(how), is_finite != 0) << kShift;
  });
}

Map decoder_of(Format format) {
  switch (format) {
    case Format::f16: return decoder_of<kF16Encoding>();
    case Format::e4m3: return decoder_of<kE4m3Encoding>();
    case Format::e5m2: return decoder_of<kE5m2Encoding>();
    case Format::e2m3: return decoder_of<kE2m3Encoding>();
    case Format::e3m2: return decoder_of<kE3m2Encoding>();
    case Format::e2m1: return decoder_of<kE2m1Encoding>();
    default:
      return lanewise(
          [](Word codes, Word shift) { return decoded_e8m0(codes >> shift % 32 & 0xFF); });
  }
}

Map encoder_of(Format format, Rounding rounding) {
  switch (format) {
    case Format::f32: return encoder_of<kTf32Encoding>(rounding);
    case Format::bf16: return encoder_of<kBf16Encoding>(rounding);
    case Format::f16: return encoder_of<kF16Encoding>(rounding);
    case Format::e4m3: return encoder_of<kE4m3Encoding>(rounding);
    case Format::e5m2: return encoder_of<kE5m2Encoding>(rounding);
    case Format::e2m3: return encoder_of<kE2m3Encoding>(rounding);
    case Format::e3m2: return encoder_of<kE3m2Encoding>(rounding);
    case Format::e2m1: return encoder_of<kE2m1Encoding>(rounding);
    default:
      Decoder::require(rounding == Rounding::to_zero || rounding == Rounding::up);
      return lanewise([](Word bits, Word is_finite, Word how) {
        return encoded_e8m0(bits, static_cast<Rounding>(how) == Rounding::up, is_finite != 0);
      });
  }
}

void run_rounded(const Step& step, Warp& warp, Word lanes) {
  const auto rounding = step.as<Rounding>();
  std::fesetround(rounding == Rounding::to_zero ? FE_TOWARDZERO
                  : rounding == Rounding::down  ? FE_DOWNWARD
                                                : FE_UPWARD);
  step.map(step, warp, lanes);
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

float value_of_half(Word code, Format format) {
  return float_of(format == Format::f16 ? decoded<kF16Encoding>(code) : code << 16);
}

Word half_nearest(float value, Format format) {
  return format == Format::f16 ? encoded<kF16Encoding>(bits_of(value), Rounding::nearest, false)
                               : encoded<kBf16Encoding>(bits_of(value), Rounding::nearest, false);
}

Operand widened(Decoder& d, const Operand& value, const Type& type, int half) {
  if (type == kF32x2) {
    return d.compute(half == 0 ? lanewise([](Wide a) { return static_cast<Word>(a); })
                               : lanewise([](Wide a) { return static_cast<Word>(a >> 32); }),
                     {value});
  }
  if (type.format == Format::f32 || type.format == Format::f64) return value;
  if (type.format == Format::bf16) {
    return d.compute(half == 0 ? lanewise([](Word a) { return a << 16; })
                               : lanewise([](Word a) { return a & 0xFFFF0000; }),
                     {value});
  }
  return d.compute(decoder_of(type.format), {value, d.constant(half * type.bits / type.packed)});
}

Operand narrowed(Decoder& d, const Operand& value, const Type& type, Rounding rounding,
                 bool is_finite) {
  if (type == kF32 || type == kF32x2 || type == kF64) return value;
  return d.compute(encoder_of(type.format, rounding),
                   {value, d.constant(is_finite ? 1 : 0), d.constant(Word(rounding))});
}

Operand packed(Decoder& d, const Operand& low, const Operand& high, int bits_each) {
  const Operand result =
      d.compute(bits_each == 4    ? lanewise([](Word a, Word b) { return (a & 0xF) | b << 4; })
                : bits_each == 8  ? lanewise([](Word a, Word b) { return (a & 0xFF) | b << 8; })
                : bits_each == 16 ? lanewise([](Word a, Word b) { return (a & 0xFFFF) | b << 16; })
                                  : lanewise([](Word a, Word b) { return a | Wide{b} << 32; }),
                {low, high}, bits_each == 32);
  d.kernel().steps.back().passes =
      Step::Passes::if_both;  // the undefined half may be dropped later
  return result;
}

Operand flushed(Decoder& d, const Operand& value, bool is_wanted, Format format) {
  if (!is_wanted || value.is_wide) return value;
  const Map map = lanewise([](Word a, std::int32_t least) {
    return static_cast<std::int32_t>(a & 0x7FFFFFFF) < least ? a & 0x80000000 : a;
  });
  return d.compute(map, {value, d.constant(bits_of(format == Format::f16 ? 0x1p-14F : 0x1p-126F))});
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
  d.require(type == kF32 || type == kF32x2 || type == kF64 || type.is_half());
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
  const Operand value =
      type.packed == 2 ? packed(d, elements[0], elements[1], type.bits / 2) : elements[0];
  d.assign(d.result(0, type), value);
}

}  // namespace kernvet::cuda::ptx
