// The approximate instructions. The ISA gives only a bound on the error of each, so each result is
// moved by up to that bound. As on a GPU, equal inputs give equal results, and a result that f32
// holds exactly (2^0, 1/4) is not moved.
#include <cmath>
#include <numbers>

#include "emulator/isa/formats.h"
#include "emulator/machine/block.h"

namespace kernvet::cuda::ptx {
namespace {

double ulp_of(double value) {
  const Word exponent = bits_of(static_cast<float>(value * (1 - 0x1p-24))) & 0x7F800000;
  return std::max<double>(float_of(exponent), 0x1p-126) * 0x1p-23;
}

double bound_of_wave(double angle, double /*exact*/) {
  return std::abs(angle) <= 2 * std::numbers::pi ? 0x1p-21 * std::numbers::sqrt2 : 0x1.3bp-15;
}

struct Approximation {
  std::string_view opcode;
  double (*exact)(double a, double b);
  double (*bound)(double a, double exact);
  bool is_within_one = false;
};

// In PTX ISA 9.7.3, "Floating Point Instructions".
constexpr Approximation kApproximations[] = {
    {"ex2", [](double a, double) { return std::exp2(a); },
     [](double, double exact) { return 2 * ulp_of(exact); }},
    {"div", [](double a, double b) { return a / b; },
     [](double, double exact) { return 2 * ulp_of(exact); }},
    {"rcp", [](double a, double) { return 1 / a; },
     [](double, double exact) { return ulp_of(exact); }},
    {"sqrt", [](double a, double) { return std::sqrt(a); },
     [](double, double exact) { return 0x1p-23 * exact; }},
    {"rsqrt", [](double a, double) { return 1 / std::sqrt(a); },
     [](double, double exact) { return 0x1.12p-23 * exact; }},
    {"lg2", [](double a, double) { return std::log2(a); },
     [](double, double exact) { return 0x1p-22 * std::max(std::abs(exact), 1.0); }},
    {"sin", [](double a, double) { return std::sin(a); }, bound_of_wave, true},
    {"cos", [](double a, double) { return std::cos(a); }, bound_of_wave, true},
    {"tanh", [](double a, double) { return std::tanh(a); },
     [](double, double exact) { return 0x1p-11 * std::abs(exact); }, true}};

// A hash from -1 to 1. It ignores the inputs' signs, so that an odd or even function stays so.
double share_of_bound(Word a, Word b, Word seed) {
  Wide mixed = (Wide{b << 1} << 32 | a << 1) + seed;
  mixed = (mixed ^ mixed >> 31) * 0xBF58476D1CE4E5B9;
  mixed = (mixed ^ mixed >> 29) * 0x94D049BB133111EB;
  return static_cast<std::int32_t>(mixed >> 32) * 0x1p-31;
}

void run_approximation(const Step& step, Warp& warp, Word lanes) {
  const Approximation& own = *step.as<const Approximation*>();
  const Word *a = warp.in(step.operands[1]), *b = warp.in(step.operands.back());
  Word* result = warp.out(step.operands[0]);
  for_each_bit(lanes, [&](int lane) {
    const double exact = own.exact(float_of(a[lane]), float_of(b[lane]));
    auto value = static_cast<float>(exact);
    if (value != exact && std::isfinite(value) && value != 0) {
      // Rounding to f32 adds up to half an ulp, which must fit within the bound.
      const double room = own.bound(float_of(a[lane]), exact) - ulp_of(exact) / 2;
      const double moved = exact + std::copysign(room, exact) *
                                       share_of_bound(a[lane], b[lane], warp.block.grid.error_seed);
      const auto rounded =
          static_cast<float>(own.is_within_one ? std::clamp(moved, -1.0, 1.0) : moved);
      const bool is_allowed =
          std::abs(rounded - exact) <= room + ulp_of(exact) / 2 && (rounded < 0) == (value < 0);
      value = is_allowed ? rounded : value;
    }
    result[lane] = canonical(value);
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
  const auto* own = std::ranges::find(kApproximations, decoder.opcode(), &Approximation::opcode);
  const int kind = decoder.take_one_of({"approx", "full"});
  decoder.require(own != std::end(kApproximations) && kind >= 0);
  const Type type = decoder.take_type();
  const bool divides = own->opcode == "div", is_coarse = type == kF64 && decoder.take("ftz");
  decode_elementwise(decoder, type, divides ? 2 : 1, [&](std::vector<Operand> values) {
    if (type == kF64) return approximate_f64(decoder, values[0], is_coarse);
    if (divides && kind == 0) {  // it multiplies by 1/b, which is flushed to zero beyond 2^126
      values[1] = decoder.compute(
          lanewise([](float b) { return std::abs(b) > 0x1p126F ? b * INFINITY : b; }), {values[1]});
    }
    const Operand result = decoder.temporary();
    decoder.emit(run_approximation, {result}, values).payload = own;
    return result;
  });
}

}  // namespace kernvet::cuda::ptx
