// The approximate instructions. The ISA gives only a bound on the error of each, so each result is
// moved by up to that bound. As on a GPU, equal inputs give equal results, and a result that its
// type holds exactly (2^0, 1/4) is not moved. Division, sine and cosine also take the steps that
// ptxas makes of them, since those add errors of another kind.
#include <cmath>
#include <numbers>

#include "emulator/isa/formats.h"
#include "emulator/machine/block.h"

namespace kernvet::cuda::ptx {
namespace {

double ulp_of(double value, Format format = Format::f32) {
  const Word exponent = bits_of(static_cast<float>(value * (1 - 0x1p-24))) & 0x7F800000;
  if (format == Format::f16) return float_of(std::max(exponent, bits_of(0x1p-14F))) * 0x1p-10;
  return float_of(std::max(exponent, bits_of(0x1p-126F))) *
         (format == Format::bf16 ? 0x1p-7 : 0x1p-23);
}

float nearest_in(Format format, double value) {
  return format == Format::f32 ? static_cast<float>(value)
                               : value_of_half(half_nearest(rounded_to_odd(value), format), format);
}

constexpr double kTurn = 2 * std::numbers::pi;

// A GPU first multiplies an angle by 1/2π in f32, and rounds toward zero.
double turns_in(double angle) {
  constexpr Wide kBeyondF32 = (Wide{1} << 29) - 1;
  return std::bit_cast<double>(std::bit_cast<Wide>(angle * static_cast<float>(1 / kTurn)) &
                               ~kBeyondF32);
}

double reduced_angle(double angle) { return kTurn * std::fmod(turns_in(angle), 1); }

// What the scaling of the angle leaves of the ISA's bounds, which end at 50 turns. A peak is flat,
// so it stays at 1.
double bound_of_wave(double angle, double exact) {
  constexpr double kInOneTurn = 0x1p-21 * std::numbers::sqrt2, kInFiftyTurns = 0x1.3bp-15;
  if (std::abs(static_cast<float>(exact)) == 1) return 0;
  if (std::abs(angle) > 50 * kTurn) return kInOneTurn;
  const double drift = std::abs(angle - kTurn * turns_in(angle));
  return std::min(kInOneTurn, (std::abs(angle) <= kTurn ? kInOneTurn : kInFiftyTurns) - drift);
}

struct Approximation {
  std::string_view opcode;
  double (*exact)(double a);
  double (*bound)(double a, double exact);
  bool is_within_one = false;
  Format format = Format::f32;
};

// Unlike the C library's, this can be vectorized. It is good to 2^-46, and exact for whole numbers.
constexpr auto kExp2 = [](double a) {
  constexpr int kTerms = 11;
  constexpr double kMost = 200, kRounder = 0x1.8p52 + 1023;  // adding it leaves a biased exponent
  const Wide magnitude = std::min(std::bit_cast<Wide>(std::abs(a)), std::bit_cast<Wide>(kMost));
  const double within = std::copysign(std::bit_cast<double>(magnitude), a);
  const double biased = within + kRounder,
               rest = (within - (biased - kRounder)) * std::numbers::ln2;
  double series = 1;
#pragma GCC unroll 16
  for (int term = kTerms; term > 0; --term) series = 1 + series * (rest * (1.0 / term));
  return series * (a == a ? std::bit_cast<double>(std::bit_cast<Wide>(biased) << 52) : a);
};
constexpr auto kTanh = [](double a) { return std::tanh(a); };
constexpr Approximation kReciprocal{"rcp", [](double a) { return 1 / a; },
                                    [](double, double exact) { return ulp_of(exact); }};

// In PTX ISA 9.7.3 and 9.7.4. The bounds on the halves' tanh are absolute there, and we shrink them
// with the result, as for f32.
constexpr Approximation kApproximations[] = {
    {"ex2", kExp2, [](double, double exact) { return 2 * ulp_of(exact); }},
    {"ex2", kExp2, [](double, double exact) { return 0x1.12p-10 * exact; }, false, Format::f16},
    {"ex2", kExp2, [](double, double exact) { return 0x1p-7 * exact; }, false, Format::bf16},
    kReciprocal,
    {"sqrt", [](double a) { return std::sqrt(a); },
     [](double, double exact) { return 0x1p-23 * exact; }},
    {"rsqrt", [](double a) { return 1 / std::sqrt(a); },
     [](double, double exact) { return 0x1.12p-23 * exact; }},
    {"lg2", [](double a) { return std::log2(a); },
     [](double, double exact) { return 0x1p-22 * std::max(std::abs(exact), 1.0); }},
    {"sin", [](double a) { return std::sin(reduced_angle(a)); }, bound_of_wave, true},
    {"cos", [](double a) { return std::cos(reduced_angle(a)); }, bound_of_wave, true},
    {"tanh", kTanh, [](double, double exact) { return 0x1p-11 * std::abs(exact); }, true},
    {"tanh", kTanh, [](double, double exact) { return 0x1.02p-11 * std::abs(exact); }, true,
     Format::f16},
    {"tanh", kTanh, [](double, double exact) { return 0x1p-8 * std::abs(exact); }, true,
     Format::bf16}};

// A hash from -1 to 1. It ignores the input's sign, so that an odd or even function stays so.
double share_of_bound(float a, Word seed) {
  Wide mixed = Wide{bits_of(a) << 1} * 0x100000001 + seed;
  mixed = (mixed ^ mixed >> 31) * 0xBF58476D1CE4E5B9;
  mixed = (mixed ^ mixed >> 29) * 0x94D049BB133111EB;
  return static_cast<std::int32_t>(mixed >> 32) * 0x1p-31;
}

// It has no branches, so that a loop over lanes is vectorized.
template <const Approximation& kOwn>
float approximated(float a, Word seed) {
  constexpr auto kExact = kOwn.exact;
  constexpr auto kBound = kOwn.bound;
  const double exact = kExact(a);
  const float value = nearest_in(kOwn.format, exact);
  // Rounding adds up to half an ulp, which must fit within the bound.
  const double bound = kBound(a, exact), spare = bound - ulp_of(exact, kOwn.format) / 2;
  const double moved =
      exact + std::copysign(spare > 0 ? spare : 0, exact) * share_of_bound(a, seed);
  const float rounded =
      nearest_in(kOwn.format, kOwn.is_within_one ? std::clamp(moved, -1.0, 1.0) : moved);
  const bool may_move = (value != exact) & (std::abs(value) < INFINITY) & (value != 0);
  const bool fits = (std::abs(rounded - exact) <= bound) & ((rounded < 0) == (value < 0));
  return (may_move & fits) != 0 ? rounded : value;
}

template <std::size_t kIndex>
constexpr Approximation kApproximationAt = kApproximations[kIndex];

template <std::size_t kIndex>
void run_approximation(const Step& step, Warp& warp, Word lanes) {
  const Word *a = warp.in(step.operands[1]), seed = warp.block.grid.error_seed;
  Word results[kWarp];
  for (int lane = 0; lane < kWarp; ++lane)
    results[lane] = canonical(approximated<kApproximationAt<kIndex>>(float_of(a[lane]), seed));
  warp.set_lanes(step.operands[0], results, lanes);
}

template <std::size_t... kIndex>
Run run_of_approximation(std::size_t index, std::index_sequence<kIndex...>) {
  return std::array{vectorized<run_approximation<kIndex>>()...}[index];
}

// A GPU multiplies by the approximate reciprocal, so even 3 / 3 need not be 1.
float approximate_quotient(double a, float b, Word seed) {
  // With this scale, neither the divisor nor its reciprocal is subnormal.
  const float scale = std::abs(b) > 0x1p126F ? 0x1p-2F : std::abs(b) < 0x1p-126F ? 0x1p24F : 1;
  const auto value = static_cast<float>(a * scale * approximated<kReciprocal>(b * scale, seed));
  const auto plain = static_cast<float>(a * scale * (1 / (b * scale)));  // always within the bound
  const double exact = a / b;
  return std::abs(value - exact) <= 2 * ulp_of(exact) ? value : plain;
}

void run_approximate_division(const Step& step, Warp& warp, Word lanes) {
  const Word *a = warp.in(step.operands[1]), *b = warp.in(step.operands[2]),
             seed = warp.block.grid.error_seed;
  Word results[kWarp];
  for (int lane = 0; lane < kWarp; ++lane)
    results[lane] = canonical(approximate_quotient(float_of(a[lane]), float_of(b[lane]), seed));
  warp.set_lanes(step.operands[0], results, lanes);
}

void decode_approximate_division(Decoder& d) {
  const bool is_full = d.take("full");
  d.require((is_full || d.take("approx")) && d.take_type() == kF32);
  decode_elementwise(d, kF32, 2, [&](std::vector<Operand> values) {
    if (!is_full) {  // 1/b is flushed to zero beyond 2^126
      values[1] = d.compute(
          lanewise([](float b) { return std::abs(b) > 0x1p126F ? b * INFINITY : b; }), {values[1]});
    }
    const Operand result = d.temporary();
    d.emit(vectorized<run_approximate_division>(), {result}, values);
    return result;
  });
}

// With .ftz, the f64 forms read and write only a value's upper word.
Operand approximate_f64(Decoder& d, const Operand& value, bool is_coarse) {
  const Map coarsen = lanewise(
      [](Wide a) { return a & ((a >> 52 & 0x7FF) == 0 ? Wide{1} << 63 : Wide{0xFFFFFFFF} << 32); });
  const Map map = d.opcode() == "rcp" ? lanewise([](double a) { return 1 / a; })
                                      : lanewise([](double a) { return 1 / std::sqrt(a); });
  d.require(d.opcode() == "rcp" || d.opcode() == "rsqrt");
  if (!is_coarse) return d.compute(map, {value}, true);
  return d.compute(coarsen, {d.compute(map, {d.compute(coarsen, {value}, true)}, true)}, true);
}

}  // namespace

void decode_approximation(Decoder& decoder) {
  if (decoder.opcode() == "div") return decode_approximate_division(decoder);
  const Type type = decoder.take_type();
  const auto* own = std::ranges::find_if(kApproximations, [&](const Approximation& each) {
    return each.opcode == decoder.opcode() && each.format == type.format;
  });
  decoder.require(type != kF32x2);
  decoder.require((own != std::end(kApproximations) || type == kF64) && decoder.take("approx"));
  const bool is_coarse = type == kF64 && decoder.take("ftz");
  decode_elementwise(decoder, type, 1, [&](const std::vector<Operand>& values) {
    if (type == kF64) return approximate_f64(decoder, values[0], is_coarse);
    const Operand result = decoder.temporary();
    decoder.emit(run_of_approximation(own - kApproximations,
                                      std::make_index_sequence<std::size(kApproximations)>()),
                 {result}, values);
    return result;
  });
}

}  // namespace kernvet::cuda::ptx
