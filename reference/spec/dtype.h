// Element types by name and size. What their bits mean is written twice, in the reference and in
// the kernels, so that a mistake in one shows against the other.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "support/integers.h"

namespace kernvet {

enum class DType : std::uint8_t {
  none,  // an absent tensor
  f64,
  f32,
  f16,
  bf16,
  e4m3,  // OCP's E4M3FN
  e5m2,
  e4m3fnuz,
  e5m2fnuz,
  boolean,
  u8,
  i8,
  u16,
  i16,
  u32,
  i32,
  u64,
  i64,
  e2m1,  // a byte that holds two FP4 codes, the first in its low half
};

std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);
Index bit_width_of(DType dtype);
Index size_of(DType dtype);  // in whole bytes

constexpr bool is_fp8(DType dtype) { return dtype >= DType::e4m3 && dtype <= DType::e5m2fnuz; }
constexpr bool is_float(DType dtype) { return dtype >= DType::f64 && dtype <= DType::e5m2fnuz; }
constexpr bool is_integer(DType dtype) { return dtype >= DType::u8 && dtype <= DType::i64; }
// Its values come with scales.
constexpr bool is_code(DType dtype) { return is_fp8(dtype) || dtype == DType::e2m1; }

}  // namespace kernvet
