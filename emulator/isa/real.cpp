// Arithmetic on real numbers that IEEE 754 defines.
#include <cmath>

#include "emulator/isa/formats.h"

namespace kernvet::cuda::ptx {
namespace {

// The exact a × b + c, to be rounded to 16 bits next. The product is exact in f64, and the error of
// the sum says to which side the exact value lies.
float fma_to_odd(float a, float b, float c) {
  const double product = double{a} * b, sum = product + c, part = sum - product;
  const double error = (product - (sum - part)) + (c - part);
  if (error == 0 || error != error) return rounded_to_odd(sum);
  return rounded_to_odd(
      std::bit_cast<double>((std::bit_cast<Wide>(sum) - ((error < 0) == (sum < 0) ? 0 : 1)) | 1));
}

// NaN loses to a number, and -0 is below +0.
template <bool kIsMax, class T>
[[gnu::always_inline]] inline Lane<T> extreme(T a, T b) {
  const Lane<T> tie = kIsMax ? to_lane(a) & to_lane(b) : to_lane(a) | to_lane(b);
  const bool takes_b =
      (a != a) | (kIsMax ? a < b : b < a);  // NOLINT(misc-redundant-expression): NaN
  const Lane<T> chosen = canonical(takes_b ? b : a);
  return a == b ? tie : chosen;
}

// With .xorsign.abs, min and max choose a magnitude, and give it the sign that a product has.
template <bool kIsMax>
Map extreme_magnitude_map() {
  return lanewise([](float a, float b) {
    const Word magnitude = extreme<kIsMax>(std::abs(a), std::abs(b));
    return magnitude > 0x7F800000 ? magnitude
                                  : magnitude | ((bits_of(a) ^ bits_of(b)) & 0x80000000);
  });
}

template <class T>
Map arithmetic_map(std::string_view op) {
  using Bits = Lane<T>;
  constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);
  if (op == "add") return lanewise([](T a, T b) { return canonical(a + b); });
  if (op == "sub") return lanewise([](T a, T b) { return canonical(a - b); });
  if (op == "mul") return lanewise([](T a, T b) { return canonical(a * b); });
  if (op == "div") return lanewise([](T a, T b) { return canonical(a / b); });
  if (op == "rcp") return lanewise([](T a) { return canonical(1 / a); });
  if (op == "sqrt") return lanewise([](T a) { return canonical(std::sqrt(a)); });
  if (op == "min") return lanewise([](T a, T b) { return extreme<false>(a, b); });
  if (op == "max") return lanewise([](T a, T b) { return extreme<true>(a, b); });
  if (op == "neg") return lanewise([](Bits a) { return a ^ kSign; });
  if (op == "abs") return lanewise([](Bits a) { return a & ~kSign; });
  if (op == "copysign") return lanewise([](Bits a, Bits b) { return (a & kSign) | (b & ~kSign); });
  return lanewise([](T a, T b, T c) { return canonical(std::fma(a, b, c)); });
}

// As in fma.rn.f32.bf16, the last source is an f32, and the others have 16 bits.
void decode_mixed(Decoder& d, std::string_view op, int sources, Rounding rounding) {
  const Type narrow = d.take_type();
  d.require(contains({"add", "sub", "fma"}, op) && narrow.is_half() && narrow.packed == 1);
  std::vector<Operand> values;
  for (int i = 1; i < sources; ++i) values.push_back(widened(d, d.source(i, narrow), narrow));
  values.push_back(d.source(sources, kF32));
  const Operand result = compute_rounded(d, rounding, arithmetic_map<float>(op), values, false);
  const Operand value = saturated(d, result, d.take("sat"));
  d.assign(d.result(0, kF32), value);
}

// min and max, which may have a third source.
void decode_choice(Decoder& d, std::string_view op, const Type& type) {
  const bool keeps_nan = type != kF64 && d.take("NaN"),
             by_magnitude = type != kF64 && d.take("abs");
  const bool has_sign_of_product = by_magnitude && d.take("xorsign");
  const Map map = has_sign_of_product
                      ? op == "max" ? extreme_magnitude_map<true>() : extreme_magnitude_map<false>()
                  : type == kF64 ? arithmetic_map<double>(op)
                                 : arithmetic_map<float>(op);
  const Map nan_or = lanewise(
      [](float a, float b, Word chosen) { return a != a || b != b ? 0x7FFFFFFF : chosen; });
  const int sources = type == kF32 && d.argument_count() > 3 ? 3 : 2;
  decode_elementwise(d, type, sources, [&](std::vector<Operand> values) {
    for (int i = 0; by_magnitude && !has_sign_of_product && i < sources; ++i)
      values[i] = d.compute(arithmetic_map<float>("abs"), {values[i]});
    Operand result = values[0];
    for (const Operand& next : std::span(values).subspan(1)) {
      const Operand chosen = d.compute(map, {result, next}, type == kF64);
      result = keeps_nan ? d.compute(nan_or, {result, next, chosen}) : chosen;
    }
    return result;
  });
}

}  // namespace

void decode_real(Decoder& decoder) {
  const Fusion fusion = decoder.fusion().value_or(Fusion());
  const std::string_view op = decoder.fusion() ? "fma" : decoder.opcode();
  const int sources = contains({"fma", "mad"}, op)                  ? 3
                      : contains({"neg", "abs", "rcp", "sqrt"}, op) ? 1
                                                                    : 2;
  const Type type = decoder.take_type();
  if (op == "min" || op == "max") return decode_choice(decoder, op, type);
  const Rounding rounding = take_rounding(decoder).value_or(Rounding::nearest);
  if (type == kF32 && (decoder.has("f16") || decoder.has("bf16")))
    return decode_mixed(decoder, op, sources, rounding);
  decoder.require(!type.is_half() || rounding == Rounding::nearest);
  // For a sum or product of 16-bit values, f32 has so many bits that rounding twice does no harm.
  const Map map = type.is_half() && sources == 3
                      ? lanewise([](float a, float b, float c) { return fma_to_odd(a, b, c); })
                  : type == kF64 ? arithmetic_map<double>(op)
                                 : arithmetic_map<float>(op);
  decode_elementwise(decoder, type, sources, [&](std::vector<Operand> values) {
    const Map negate = type == kF64 ? arithmetic_map<double>("neg") : arithmetic_map<float>("neg");
    if (fusion.negates_product) values[0] = decoder.compute(negate, {values[0]}, type == kF64);
    if (fusion.negates_addend) values[2] = decoder.compute(negate, {values[2]}, type == kF64);
    return compute_rounded(decoder, rounding, map, values, type == kF64);
  });
}

}  // namespace kernvet::cuda::ptx
