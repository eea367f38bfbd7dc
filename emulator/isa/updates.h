// What an atomic, or a bulk reduction, makes of one element of memory.
#pragma once

#include "emulator/isa/formats.h"

namespace kernvet::cuda::ptx {

enum class Operation : int {
  add,
  min,
  max,
  bit_and,
  bit_or,
  bit_xor,
  exchange,
  increment,
  decrement,
  swap_if_equal,
  add_f32,
  add_f64,
  add_f16,
  add_bf16
};

struct Update {
  Operation operation;
  int element_bytes;
  bool is_signed;
};

inline Operation take_operation(Decoder& d) {
  d.take("noftz");
  return d.take_enum<Operation>(
      {"add", "min", "max", "and", "or", "xor", "exch", "inc", "dec", "cas"});
}

// It is empty if the emulator has no such update.
inline std::optional<Update> update_of(Operation operation, const Type& type) {
  if (type.bits < 16) return std::nullopt;
  if (!type.is_real()) return Update{operation, type.bits / 8, type.is_signed()};
  if (operation != Operation::add || (type != kF32 && type != kF64 && !type.is_half()))
    return std::nullopt;
  return Update{type == kF64                 ? Operation::add_f64
                : type == kF32               ? Operation::add_f32
                : type.format == Format::f16 ? Operation::add_f16
                                             : Operation::add_bf16,
                type.bits / 8, false};
}

inline Wide sum_of_halves(Wide a, Wide b, Format format) {
  Word sum = 0;
  for (const int shift : {0, 16}) {
    const auto value = [&](Wide codes) { return value_of_half(codes >> shift & 0xFFFF, format); };
    sum |= half_nearest(value(a) + value(b), format) << shift;
  }
  return sum;
}

[[gnu::always_inline]] inline Wide updated(const Update& own, Wide old, Wide b, Wide c,
                                           bool is_global) {
  const int unused = 64 - 8 * own.element_bytes;
  const auto is_below = [&](Wide x, Wide y) {
    return own.is_signed ? Index(x << unused) < Index(y << unused) : x << unused < y << unused;
  };
  // In global memory, a GPU's f32 addition flushes subnormals.
  const auto real = [&](Wide bits) {
    return float_of(is_global && (bits & 0x7F800000) == 0 ? bits & 0x80000000 : bits);
  };
  switch (own.operation) {
    case Operation::add: return old + b;
    case Operation::min: return is_below(b, old) ? b : old;
    case Operation::max: return is_below(old, b) ? b : old;
    case Operation::bit_and: return old & b;
    case Operation::bit_or: return old | b;
    case Operation::bit_xor: return old ^ b;
    case Operation::exchange: return b;
    case Operation::increment: return is_below(old, b) ? old + 1 : 0;
    case Operation::decrement: return old == 0 || is_below(b, old) ? b : old - 1;
    case Operation::swap_if_equal: return old << unused == b << unused ? c : old;
    case Operation::add_f32: return canonical(real(bits_of(real(old) + real(b))));
    case Operation::add_f64:
      return canonical(std::bit_cast<double>(old) + std::bit_cast<double>(b));
    case Operation::add_f16: return sum_of_halves(old, b, Format::f16);
    default: return sum_of_halves(old, b, Format::bf16);
  }
}

}  // namespace kernvet::cuda::ptx
