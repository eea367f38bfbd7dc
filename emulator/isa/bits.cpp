// Logic, shifts and bit fields.
#include <algorithm>

#include "emulator/isa/integer_types.h"

namespace kernvet::cuda::ptx {
namespace {

template <class T>
constexpr Word kBitsOf = 8 * sizeof(T);

// The lowest `count` bits, for any count.
template <class T>
T low_bits(Word count) {
  return count >= kBitsOf<T> ? ~T{0} : (T{1} << count) - 1;
}

template <class T>
T shifted_right(T a, Word amount) {
  if (amount < kBitsOf<T>) return static_cast<T>(a >> amount);
  return std::is_signed_v<T> ? static_cast<T>(a >> (kBitsOf<T> - 1)) : T{0};
}

template <class T>
Lane<T> extracted(T a, Word position, Word length) {
  using Bits = Lane<T>;
  length &= 0xFF;
  const Bits kept = low_bits<Bits>(length), field = Bits(shifted_right(a, position & 0xFF));
  const bool is_negative = std::is_signed_v<T> && (field & kept & ~(kept >> 1)) != 0;
  return is_negative ? field | ~kept : field & kept;
}

template <class T>
T inserted(T field, T into, Word position, Word length) {
  position &= 0xFF;
  if (position >= kBitsOf<T>) return into;
  const T place = low_bits<T>(length & 0xFF) << position;
  return (into & ~place) | (field << position & place);
}

template <class T>
T reversed(T a) {
  T result = 0;
  for (Word i = 0; i < kBitsOf<T>; ++i) result = result << 1 | (a >> i & 1);
  return result;
}

Word permuted(Word a, Word b, Word selectors) {
  Word result = 0;
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const Word byte = ((selectors & 4) != 0 ? b : a) >> 8 * (selectors & 3) & 0xFF;
    result |= ((selectors & 8) != 0 ? (byte >> 7) * 0xFF : byte) << 8 * i;
  }
  return result;
}

// The selectors that each mode of prmt stands for, by the two low bits of its last operand.
constexpr std::pair<std::string_view, Wide> kPermutationModes[] = {
    {"f4e", 0x6543'5432'4321'3210}, {"b4e", 0x0123'7012'6701'5670},
    {"rc8", 0x3333'2222'1111'0000}, {"ecl", 0x3333'3222'3211'3210},
    {"ecr", 0x3210'2210'1110'0000}, {"rc16", 0x3232'1010'3232'1010}};

// The place of the nth set bit from `base` on, going down if n is negative; or all ones.
Word nth_set_bit(Word mask, Word base, std::int32_t n) {
  if (n == 0) return base < 32 && (mask >> base & 1) != 0 ? base : ~Word{0};
  const int direction = n > 0 ? 1 : -1;
  for (Word place = base; place < 32; place += direction) {
    if ((mask >> place & 1) != 0) n -= direction;
    if (n == 0) return place;
  }
  return ~Word{0};
}

// Takes .clamp or .wrap, and returns the map that brings a count of bits to at most 32.
Map take_limit_of_count(Decoder& d) {
  return d.take_enum<int>({"clamp", "wrap"}) == 0
             ? lanewise([](Word c) { return std::min(c, Word{32}); })
             : lanewise([](Word c) { return c & 31; });
}

// Bit 4a + 2b + c of the table is the result.
Word looked_up(Word a, Word b, Word c, Word table) {
  const auto choose = [](Word which, Word one, Word zero) {
    return (which & one) | (~which & zero);
  };
  const auto pair = [&](int first) {
    return choose(c, -(table >> (first + 1) & 1), -(table >> first & 1));
  };
  return choose(a, choose(b, pair(6), pair(4)), choose(b, pair(2), pair(0)));
}

}  // namespace

void decode_logic(Decoder& d) {
  const Type type = d.take_type();
  const std::string_view op = d.opcode();
  const Map map = for_width(type, [&]<class T>(T) {
    return op == "and"   ? lanewise([](T a, T b) { return a & b; })
           : op == "or"  ? lanewise([](T a, T b) { return a | b; })
           : op == "xor" ? lanewise([](T a, T b) { return a ^ b; })
                         : lanewise([](T a) { return ~a; });
  });
  if (op == "not") return apply_to_arguments(d, map, type, {type});
  apply_to_arguments(d, map, type, {type, type});
  if (type == kPredicate && op != "xor") {
    d.kernel().steps.back().passes =
        op == "and" ? Step::Passes::unless_false : Step::Passes::unless_true;
  }
}

void decode_shift_left(Decoder& d) {
  const Type type = d.take_type();
  const Map map = for_width(type, []<class T>(T) {
    return lanewise([](T a, Word n) { return n < kBitsOf<T> ? a << n : T{0}; });
  });
  apply_to_arguments(d, map, type, {type, kB32});
}

void decode_shift_right(Decoder& d) {
  const Type type = d.take_type();
  const Map map = for_integer(
      type, []<class T>(T) { return lanewise([](T a, Word n) { return shifted_right(a, n); }); });
  apply_to_arguments(d, map, type, {type, kB32});
}

void decode_funnel_shift(Decoder& d) {
  const int direction = d.take_one_of({"l", "r"});
  d.require(direction >= 0 && d.take_type() == kB32);
  const Operand amount = d.compute(take_limit_of_count(d), {d.source(3, kB32)});
  const Map left =
      lanewise([](Word a, Word b, Word n) -> Word { return (Wide{b} << 32 | a) << n % 64 >> 32; });
  const Map right =
      lanewise([](Word a, Word b, Word n) -> Word { return (Wide{b} << 32 | a) >> n % 64; });
  d.apply(direction == 0 ? left : right, d.result(0, kB32),
          {d.source(1, kB32), d.source(2, kB32), amount});
}

void decode_bit_count(Decoder& d) {
  const Type type = d.take_type();
  d.require(type.bits >= 32);
  const std::string_view op = d.opcode();
  const bool gives_shift = op == "bfind" && d.take("shiftamt");
  Operand value = d.source(1, type);
  if (op == "bfind" && type.is_signed()) {
    const Map flip = for_width(type, []<class T>(T) {
      return lanewise([](T a) { return a >> (kBitsOf<T> - 1) != 0 ? ~a : a; });
    });
    value = d.compute(flip, {value}, type.is_wide());
  }
  const Map map = for_width(type, [&]<class T>(T) {
    return op == "popc"  ? lanewise([](T a) { return std::popcount(a); })
           : op == "clz" ? lanewise([](T a) { return std::countl_zero(a); })
           : gives_shift ? lanewise([](T a) { return a == 0 ? -1 : std::countl_zero(a); })
                         : lanewise([](T a) { return static_cast<int>(std::bit_width(a)) - 1; });
  });
  d.apply(map, d.result(0, kB32), {value});
}

void decode_bit_field(Decoder& d) {
  const Type type = d.take_type();
  d.require(type.bits >= 32);
  if (d.opcode() == "bfe") {
    const Map map = for_integer(type, []<class T>(T) {
      return lanewise([](T a, Word first, Word length) { return extracted(a, first, length); });
    });
    return apply_to_arguments(d, map, type, {type, kB32, kB32});
  }
  const Map map = for_width(type, [&]<class T>(T) {
    if (d.opcode() == "brev") return lanewise([](T a) { return reversed(a); });
    return lanewise([](T a, T b, Word at, Word length) { return inserted(a, b, at, length); });
  });
  if (d.opcode() == "brev") return apply_to_arguments(d, map, type, {type});
  apply_to_arguments(d, map, type, {type, type, kB32, kB32});
}

void decode_bit_mask(Decoder& d) {
  d.require(d.take("b32"));
  const Map limit = take_limit_of_count(d);
  d.apply(lanewise([](Word first, Word length) { return inserted<Word>(-1, 0, first, length); }),
          d.result(0, kB32),
          {d.compute(limit, {d.source(1, kB32)}), d.compute(limit, {d.source(2, kB32)})});
}

void decode_extension(Decoder& d) {
  const Map map =
      d.take_enum<int>({"u32", "s32"}) == 0
          ? lanewise([](Word a, Word length) { return extracted(a, 0, length); })
          : lanewise([](std::int32_t a, Word length) { return extracted(a, 0, length); });
  d.apply(map, d.result(0, kB32),
          {d.source(1, kB32), d.compute(take_limit_of_count(d), {d.source(2, kB32)})});
}

void decode_nth_set_bit(Decoder& d) {
  d.require(d.take("b32"));
  const Map map =
      lanewise([](Word mask, Word base, std::int32_t n) { return nth_set_bit(mask, base, n); });
  apply_to_arguments(d, map, kB32, {kB32, kB32, kB32});
}

void decode_permutation(Decoder& d) {
  d.require(d.take("b32"));
  Operand selectors = d.source(3, kB32);
  for (const auto& [mode, table] : kPermutationModes) {
    if (!d.take(mode)) continue;
    selectors = d.compute(lanewise([](Wide all, Word c) -> Word { return all >> c % 4 * 16; }),
                          {d.constant(table, true), selectors});
  }
  d.apply(lanewise([](Word a, Word b, Word c) { return permuted(a, b, c); }), d.result(0, kB32),
          {d.source(1, kB32), d.source(2, kB32), selectors});
}

void decode_truth_table(Decoder& d) {
  d.require(d.take("b32"));
  const Map map =
      lanewise([](Word a, Word b, Word c, Word table) { return looked_up(a, b, c, table); });
  apply_to_arguments(d, map, kB32, {kB32, kB32, kB32, kB32});
}

}  // namespace kernvet::cuda::ptx
