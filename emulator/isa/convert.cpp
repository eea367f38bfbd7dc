// cvt, between any two of the integers and real formats.
#include <cmath>

#include "emulator/isa/formats.h"
#include "emulator/isa/integer_types.h"

namespace kernvet::cuda::ptx {
namespace {

// Sign-extends or zero-extends a value of this type to its whole register.
Operand extended(Decoder& d, const Operand& value, const Type& type) {
  const Operand fitted = d.resized(value, type.is_wide(), false);
  if (type.bits >= 32) return fitted;
  return d.compute(type.bits == 8     ? type.is_signed() ? lanewise([](std::int8_t a) { return a; })
                                                         : lanewise([](std::uint8_t a) { return a; })
                       : type.is_signed() ? lanewise([](std::int16_t a) { return a; })
                                      : lanewise([](std::uint16_t a) { return a; }),
                   {fitted});
}

Wide largest_of(const Type& type) {
  return ~Wide{0} >> (64 - type.bits + (type.is_signed() ? 1 : 0));
}
Wide least_of(const Type& type) { return type.is_signed() ? ~largest_of(type) : 0; }

Operand integer_to_integer(Decoder& d, const Operand& value, const Type& from, const Type& to) {
  if (!d.take("sat")) return extended(d, d.resized(value, to.is_wide(), from.is_signed()), to);
  const Map clamp = from.is_signed()
                        ? lanewise([](Index a, Index least, Wide most) -> Wide {
                            return a < 0 ? std::max(a, least) : std::min<Wide>(a, most);
                          })
                        : lanewise([](Wide a, Wide, Wide most) { return std::min(a, most); });
  const Operand clamped =
      d.compute(clamp,
                {d.resized(value, true, from.is_signed()), d.constant(least_of(to), true),
                 d.constant(largest_of(to), true)},
                true);
  return d.resized(clamped, to.is_wide(), false);
}

// Gives an f64 if `to` is f64. Otherwise it gives an f32, which `narrowed` will round correctly.
Operand integer_to_real(Decoder& d, const Operand& value, const Type& from, const Type& to,
                        Rounding rounding) {
  const Type& whole = from.bits < 32 ? *type_named("s32") : from;
  const Map map = for_integer(whole, [&]<class T>(T) {
    return to == kF64   ? lanewise([](T a) { return static_cast<double>(a); })
           : to == kF32 ? lanewise([](T a) { return static_cast<float>(a); })
                        : lanewise([](T a) {
                            // A sticky bit replaces the low bits that f64 would round.
                            if constexpr (sizeof(T) == 8) {
                              if (std::abs(static_cast<double>(a)) >= 0x1p53 && (a & 0xFFF) != 0)
                                a = (a & ~T{0xFFF}) | 0x800;
                            }
                            return rounded_to_odd(static_cast<double>(a));
                          });
  });
  return compute_rounded(d, to.is_half() ? Rounding::nearest : rounding, map, {value},
                         to.is_wide());
}

Operand as_f64(Decoder& d, const Operand& value) {
  return value.is_wide ? value
                       : d.compute(lanewise([](float a) { return double{a}; }), {value}, true);
}

Operand real_to_integer(Decoder& d, const Operand& whole, const Type& from, const Type& to) {
  const Wide of_nan = from == kF64 || to.is_wide() ? Wide{1} << (to.bits - 1) : 0;
  const Map map = lanewise([](double a, Index least, Wide most, Wide nan) -> Wide {
    if (a != a) return nan;
    if (a <= static_cast<double>(least)) return least;
    if (a >= static_cast<double>(most)) return most;
    return a < 0 ? static_cast<Index>(a) : static_cast<Wide>(a);
  });
  d.take("sat");  // it always saturates
  return extended(d,
                  d.compute(map,
                            {as_f64(d, whole), d.constant(least_of(to), true),
                             d.constant(largest_of(to), true), d.constant(of_nan, true)},
                            true),
                  to);
}

Operand rounded_to_whole(Decoder& d, const Operand& value, int how) {
  const Map map = value.is_wide ? lanewise([](double a) { return std::nearbyint(a); })
                                : lanewise([](float a) { return canonical(std::nearbyint(a)); });
  return compute_rounded(d, static_cast<Rounding>(how), map, {value}, value.is_wide);
}

Operand real_to_real(Decoder& d, const Operand& value, const Type& to, Rounding rounding) {
  if (to == kF64) return as_f64(d, value);
  if (!value.is_wide) return value;
  if (to != kF32) return d.compute(lanewise([](double a) { return rounded_to_odd(a); }), {value});
  return compute_rounded(d, rounding, lanewise([](double a) { return static_cast<float>(a); }),
                         {value}, false);
}

}  // namespace

void decode_conversion(Decoder& d) {
  const Type to = d.take_type(), from = d.take_type();
  d.require(to != kPredicate && from != kPredicate && to != kF32x2 && from != kF32x2);
  const int to_whole = d.take_one_of({"rni", "rzi", "rmi", "rpi"});
  const Rounding rounding = take_rounding(d).value_or(Rounding::nearest);
  const bool flushes = d.take("ftz"), is_finite = d.take("satfinite");
  const bool saturates = to.is_real() && d.take("sat"), rectifies = to.is_real() && d.take("relu");
  d.require((from.is_real() || to_whole < 0) && (from.packed == 1 || to.packed == 2) &&
            (!is_finite || (to.is_real() && to != kF32 && to != kF64)));

  std::vector<Operand> elements;
  for (int half = 0; half < to.packed; ++half) {
    // Of two sources, the first is the high element.
    const Operand source = d.any_source(d.term(from.packed < to.packed ? 2 - half : 1), from);
    Operand value;
    if (from.is_real()) {
      value = widened(d, d.resized(source, from.is_wide(), false), from, half);
      value = flushed(d, value, flushes && from == kF32);
      if (to_whole >= 0) value = rounded_to_whole(d, value, to_whole);
      d.require(to.is_real() || to_whole >= 0);
      value =
          to.is_real() ? real_to_real(d, value, to, rounding) : real_to_integer(d, value, from, to);
    } else {
      value = extended(d, source, from);
      value = to.is_real() ? integer_to_real(d, value, from, to, rounding)
                           : integer_to_integer(d, value, from, to);
    }
    if (to.is_real()) {
      value = rectified(d, saturated(d, flushed(d, value, flushes && to == kF32), saturates),
                        rectifies);
      value = narrowed(d, value, to, rounding, is_finite);
    }
    elements.push_back(value);
  }
  Operand value = to.packed == 2 ? packed(d, elements[0], elements[1], to.bits / 2) : elements[0];
  const Operand result = d.any_result(d.term(0), to);
  d.require(result.is_wide || !to.is_wide());
  d.assign(result, d.resized(value, result.is_wide, to.is_signed()));
}

}  // namespace kernvet::cuda::ptx
