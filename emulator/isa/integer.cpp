// Integer arithmetic.

#include "emulator/isa/integer_types.h"

namespace kernvet::cuda::ptx {
namespace {

template <class T>
using Doubled = std::conditional_t<
    sizeof(T) == 8, std::conditional_t<std::is_signed_v<T>, __int128_t, __uint128_t>,
    std::conditional_t<sizeof(T) == 4, std::conditional_t<std::is_signed_v<T>, Index, Wide>,
                       std::conditional_t<std::is_signed_v<T>, std::int32_t, Word>>>;

// The ISA leaves division by zero to the machine. A quotient of all ones stands out.
template <class T>
T quotient(T a, T b) {
  if (b == 0) return static_cast<T>(-1);
  return std::is_signed_v<T> && b == static_cast<T>(-1) ? static_cast<T>(0 - Lane<T>(a)) : a / b;
}

template <class T>
Index short_product(T a, T b) {
  return Index{a << 8 >> 8} * (b << 8 >> 8);
}

Word in_s32(Index value) { return std::clamp<Index>(value, INT32_MIN, INT32_MAX); }

Map product_map(const Type& type, int part) {
  if (part == 0)
    return for_width(type, []<class T>(T) { return lanewise([](T a, T b) { return a * b; }); });
  if (part == 1) {
    return for_integer(type, []<class T>(T) {
      return lanewise([](T a, T b) { return static_cast<T>(Doubled<T>(a) * b >> 8 * sizeof(T)); });
    });
  }
  return for_integer(type, []<class T>(T) -> Map {
    if constexpr (sizeof(T) == 8) {
      throw NotDecoded();
    } else {
      return lanewise([](T a, T b) -> Doubled<T> { return Doubled<T>(a) * b; });
    }
  });
}

// mul24 and mad24 take the low 24 bits of each factor, and 32 bits from either end of the product.
Map short_product_map(const Type& type, int part) {
  Decoder::require(type.bits == 32 && part < 2);
  const auto map_for = [&]<class T>(T) {
    return part == 0 ? lanewise([](T a, T b) -> Word { return short_product(a, b); })
                     : lanewise([](T a, T b) -> Word { return short_product(a, b) >> 16; });
  };
  return type.is_signed() ? map_for(std::int32_t()) : map_for(Word());
}

Map saturating_sum_map(const Type& type, bool subtracts) {
  Decoder::require(type.name == "s32");
  return subtracts ? lanewise([](std::int32_t a, std::int32_t b) { return in_s32(Index{a} - b); })
                   : lanewise([](std::int32_t a, std::int32_t b) { return in_s32(Index{a} + b); });
}

// The carry flag is a register of the kernel's own. A GPU subtracts by adding the complement, so
// the flag is then set where there was no borrow. That shows if addc follows sub.cc.
void add_with_carry(Decoder& d, const Type& type, const Operand& a, Operand b, bool subtracts,
                    bool reads_carry, bool writes_carry) {
  d.require(type.bits >= 32);
  const Operand flag = d.translation().carry_flag();
  const Operand carry = reads_carry ? flag : d.constant(subtracts ? 1 : 0);
  if (subtracts)
    b = d.compute(type.is_wide() ? lanewise([](Wide x) { return ~x; }) : kNot32, {b},
                  type.is_wide());
  const Map sum = for_width(
      type, []<class T>(T) { return lanewise([](T x, T y, Word c) -> T { return x + y + c; }); });
  const Map carries = for_width(type, []<class T>(T) {
    return lanewise([](T x, T y, Word c) -> Word { return x + y < x || x + y + c < c; });
  });
  const Operand total = d.compute(sum, {a, b, carry}, type.is_wide());
  if (writes_carry) d.apply(carries, flag, {a, b, carry});
  d.assign(d.result(0, type), total);
}

}  // namespace

void decode_sum(Decoder& d) {
  const Type type = d.take_type();
  const bool subtracts = d.opcode()[0] == 's', reads_carry = d.opcode().ends_with('c');
  if (const bool writes_carry = d.take("cc"); writes_carry || reads_carry) {
    return add_with_carry(d, type, d.source(1, type), d.source(2, type), subtracts, reads_carry,
                          writes_carry);
  }
  const Map map =
      d.take("sat") ? saturating_sum_map(type, subtracts)
      : subtracts
          ? for_width(type, []<class T>(T) { return lanewise([](T a, T b) { return a - b; }); })
      : type.is_wide() ? kAdd64
                       : kAdd32;
  apply_to_arguments(d, map, type, {type, type});
}

void decode_product(Decoder& d) {
  const Type type = d.take_type();
  const int part = d.take_one_of({"lo", "hi", "wide"});
  d.require(part >= 0);
  const Type& whole = part < 2 ? type : type.bits == 32 ? kB64 : kB32;
  const Map map =
      d.opcode().ends_with("24") ? short_product_map(type, part) : product_map(type, part);
  const Operand product = d.compute(map, {d.source(1, type), d.source(2, type)}, whole.is_wide());
  if (d.opcode().starts_with("mul")) return d.assign(d.result(0, whole), product);
  const bool reads_carry = d.opcode() == "madc";
  if (const bool writes_carry = d.take("cc"); writes_carry || reads_carry)
    return add_with_carry(d, whole, product, d.source(3, whole), false, reads_carry, writes_carry);
  const Map add = part == 1 && d.take("sat") ? saturating_sum_map(type, false)
                  : whole.is_wide()          ? kAdd64
                                             : kAdd32;
  d.apply(add, d.result(0, whole), {product, d.source(3, whole)});
}

void decode_sum_of_difference(Decoder& d) {
  const Type type = d.take_type();
  const Map map = for_integer(type, []<class T>(T) {
    return lanewise([](T a, T b, Lane<T> sum) {
      return sum + Lane<T>(std::max(a, b)) - Lane<T>(std::min(a, b));
    });
  });
  apply_to_arguments(d, map, type, {type, type, type});
}

void decode_dot_of_bytes(Decoder& d) {
  const bool is_a_signed = d.take_type().is_signed(), is_b_signed = d.take_type().is_signed();
  const Map map = lanewise([](Word a, Word b, Word sum, Word signs) {
    const auto byte = [](Word word, int i, bool is_signed) -> int {
      return is_signed ? static_cast<std::int8_t>(word >> 8 * i) : word >> 8 * i & 0xFF;
    };
    for (int i = 0; i < 4; ++i) sum += byte(a, i, (signs & 1) != 0) * byte(b, i, (signs & 2) != 0);
    return sum;
  });
  d.apply(map, d.result(0, kB32),
          {d.source(1, kB32), d.source(2, kB32), d.source(3, kB32),
           d.constant((is_a_signed ? 1 : 0) + (is_b_signed ? 2 : 0))});
}

void apply_to_arguments(Decoder& decoder, Map map, const Type& result,
                        std::initializer_list<Type> sources) {
  std::vector<Operand> operands;
  for (const Type& type : sources)
    operands.push_back(decoder.source(1 + std::ssize(operands), type));
  decoder.apply(map, decoder.result(0, result), operands);
}

void decode_unary_integer(Decoder& d) {
  const Type type = d.take_type();
  const Map map = for_integer(type, [&]<class T>(T) {
    return d.opcode() == "neg"
               ? lanewise([](Lane<T> a) { return 0 - a; })
               : lanewise([](T a) { return a >= T{1} ? Lane<T>(a) : 0 - Lane<T>(a); });
  });
  apply_to_arguments(d, map, type, {type});
}

void decode_binary_integer(Decoder& d) {
  const std::string_view op = d.opcode();
  const Type type = d.take_type();
  const Map map = for_integer(type, [&]<class T>(T) {
    return op == "min"   ? lanewise([](T a, T b) { return a < b ? a : b; })
           : op == "max" ? lanewise([](T a, T b) { return a < b ? b : a; })
           : op == "div" ? lanewise([](T a, T b) { return quotient(a, b); })
                         : lanewise([](T a, T b) -> T {
                             return b == 0 ? -1 : Lane<T>(a) - Lane<T>(quotient(a, b)) * Lane<T>(b);
                           });
  });
  if (type.name != "s32" || !d.take("relu")) return apply_to_arguments(d, map, type, {type, type});
  d.apply(lanewise([](std::int32_t a) { return std::max(a, 0); }), d.result(0, type),
          {d.compute(map, {d.source(1, type), d.source(2, type)})});
}

}  // namespace kernvet::cuda::ptx
