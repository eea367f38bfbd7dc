// Comparisons and selection.
#include <cmath>

#include "emulator/isa/formats.h"
#include "emulator/isa/integer_types.h"

namespace kernvet::cuda::ptx {
namespace {

// A comparison is the set of outcomes for which it holds.
enum Outcomes : Word { kBelow = 1, kEqual = 2, kAbove = 4, kUnordered = 8 };

template <class T>
Map comparison_map() {
  return lanewise([](T a, T b, Word holds_for) {
    const Word outcome =
        (a < b ? Word{kBelow} : 0) | (a == b ? Word{kEqual} : 0) | (a > b ? Word{kAbove} : 0);
    return ((outcome == 0 ? Word{kUnordered} : outcome) & holds_for) != 0;
  });
}

Word take_outcomes(Decoder& d, const Type& type) {
  // A modifier's place in this list, counted from 1, is its set of Outcomes.
  const int index = d.take_one_of(
      {"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"});
  if (index >= 0) return index + 1;
  const int unsigned_index = d.take_one_of({"lo", "ls", "hi", "hs"});
  d.require(unsigned_index >= 0 && !type.is_real() && !type.is_signed());
  return (unsigned_index < 2 ? kBelow : kAbove) | (unsigned_index % 2 == 1 ? Word{kEqual} : 0);
}

// setp and set. The result is a predicate for each element, and for setp's p|q, its opposite.
std::vector<Operand> compared(Decoder& d, const Type& type, bool with_opposite) {
  const Operand holds_for = d.constant(take_outcomes(d, type));
  const bool flushes = d.take("ftz");
  const int combination = d.take_one_of({"and", "or", "xor"});
  const Map map = type == kF64 ? comparison_map<double>()
                  : type.is_real()
                      ? comparison_map<float>()
                      : for_integer(type, []<class T>(T) { return comparison_map<T>(); });
  std::vector<Operand> results;
  for (int half = 0; half < type.packed; ++half) {
    const auto source = [&](int index) {
      const Operand value = d.source(index, type);
      return type.is_real() ? flushed(d, widened(d, value, type, half), flushes, type.format)
                            : value;
    };
    results.push_back(d.compute(map, {source(1), source(2), holds_for}));
  }
  if (with_opposite && type.packed == 1) results.push_back(d.compute(kNot32, {results[0]}));
  if (combination < 0) return results;
  for (Operand& result : results) {
    result = d.compute(std::array{kAnd32, kOr32, kXor32}[combination],
                       {result, d.source(3, kPredicate)});
    d.kernel().steps.back().passes = std::array{
        Step::Passes::unless_false, Step::Passes::unless_true, Step::Passes::by_lane}[combination];
  }
  return results;
}

}  // namespace

void decode_set_predicate(Decoder& d) {
  const Argument& targets = d.argument(0);
  const std::vector<Operand> results = compared(d, d.take_type(), targets.terms.size() == 2);
  d.require(results.size() == targets.terms.size());
  for (std::size_t i = 0; i < results.size(); ++i)
    d.assign(d.result(targets.terms[i], kPredicate), results[i]);
}

void decode_set(Decoder& d) {
  const Type type = d.take_type();
  const std::vector<Operand> results = compared(d, d.take_type(), false);
  const Word one = type.format == Format::f32    ? 0x3F800000
                   : type.format == Format::f16  ? 0x3C003C00
                   : type.format == Format::bf16 ? 0x3F803F80
                                                 : kAllLanes;
  const Operand holds = results.size() == 2 ? packed(d, results[0], results[1], 16) : results[0];
  d.require(!type.is_wide());
  d.apply(kAnd32, d.result(0, type), {holds, d.constant(one)});
}

void decode_test(Decoder& d) {
  const int property =
      d.take_one_of({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  const Type type = d.take_type();
  d.require(property >= 0 && (type == kF32 || type == kF64));
  // Zero counts as normal.
  constexpr Word kNormal = 1 << FP_NORMAL | 1 << FP_ZERO, kFinite = kNormal | 1 << FP_SUBNORMAL;
  const std::array<Word, 6> classes{kFinite,     1 << FP_INFINITE, kFinite | 1 << FP_INFINITE,
                                    1 << FP_NAN, kNormal,          1 << FP_SUBNORMAL};
  d.apply(type == kF64
              ? lanewise([](double a, Word set) { return (set >> std::fpclassify(a) & 1) != 0; })
              : lanewise([](float a, Word set) { return (set >> std::fpclassify(a) & 1) != 0; }),
          d.result(0, kPredicate), {d.source(1, type), d.constant(classes[property])});
}

void decode_selection(Decoder& d) {
  const Type type = d.take_type();
  const Map map = for_width(type, []<class T>(T) {
    return lanewise(
        [](T a, T b, std::int32_t takes_a) { return (a & T(takes_a)) | (b & ~T(takes_a)); });
  });
  apply_to_arguments(d, map, type, {type, type, kPredicate});
  d.kernel().steps.back().passes = Step::Passes::selected;
}

}  // namespace kernvet::cuda::ptx
