// The types of PTX's instructions and variables.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

namespace kernvet::cuda::ptx {

// A real number's format, or that of a tensor core's integer operand.
enum class Format : std::uint8_t {
  none,
  f64,
  f32,
  f16,
  bf16,
  e4m3,
  e5m2,
  e2m3,
  e3m2,
  e2m1,
  e8m0,
  u8,
  i8
};

constexpr bool is_fp8(Format format) { return format == Format::e4m3 || format == Format::e5m2; }
constexpr bool is_fp6_or_fp4(Format format) {
  return format == Format::e2m3 || format == Format::e3m2 || format == Format::e2m1;
}

struct Type {
  enum class Kind { predicate, bits, unsigned_integer, signed_integer, real };

  std::string_view name;
  Kind kind;
  int bits;                      // of the whole
  Format format = Format::none;  // of a real; tf32's is f32
  int packed = 1;                // 2 in f16x2

  bool operator==(const Type& other) const { return name == other.name; }
  bool is_real() const { return kind == Kind::real; }
  bool is_signed() const { return kind == Kind::signed_integer; }
  bool is_integer() const { return !is_real() && kind != Kind::predicate; }
  bool is_half() const { return format == Format::f16 || format == Format::bf16; }
  bool is_wide() const { return bits == 64; }
};

inline constexpr Type kPredicate{"pred", Type::Kind::predicate, 32};
inline constexpr Type kB32{"b32", Type::Kind::bits, 32};
inline constexpr Type kB64{"b64", Type::Kind::bits, 64};
inline constexpr Type kB128{"b128", Type::Kind::bits, 128};
inline constexpr Type kF32x2{"f32x2", Type::Kind::real, 64, Format::f32, 2};
inline constexpr Type kF32{"f32", Type::Kind::real, 32, Format::f32};
inline constexpr Type kF64{"f64", Type::Kind::real, 64, Format::f64};
inline constexpr Type kTf32{"tf32", Type::Kind::real, 32, Format::f32};

inline const Type* type_named(std::string_view name) {
  using enum Type::Kind;
  static constexpr Type kTypes[] = {kB32,
                                    kF32,
                                    kB64,
                                    kF64,
                                    kPredicate,
                                    kTf32,
                                    {"s32", signed_integer, 32},
                                    {"u32", unsigned_integer, 32},
                                    {"s64", signed_integer, 64},
                                    {"u64", unsigned_integer, 64},
                                    {"b16", bits, 16},
                                    {"s16", signed_integer, 16},
                                    {"u16", unsigned_integer, 16},
                                    {"b8", bits, 8},
                                    {"s8", signed_integer, 8},
                                    {"u8", unsigned_integer, 8},
                                    {"f16", real, 16, Format::f16},
                                    {"bf16", real, 16, Format::bf16},
                                    {"f16x2", real, 32, Format::f16, 2},
                                    {"bf16x2", real, 32, Format::bf16, 2},
                                    {"e4m3", real, 8, Format::e4m3},
                                    {"e5m2", real, 8, Format::e5m2},
                                    {"e4m3x2", real, 16, Format::e4m3, 2},
                                    {"e5m2x2", real, 16, Format::e5m2, 2},
                                    kB128,
                                    kF32x2,
                                    {"e2m3", real, 8, Format::e2m3},
                                    {"e3m2", real, 8, Format::e3m2},
                                    {"e2m1", real, 4, Format::e2m1},
                                    {"ue8m0", real, 8, Format::e8m0},
                                    {"e2m3x2", real, 16, Format::e2m3, 2},
                                    {"e3m2x2", real, 16, Format::e3m2, 2},
                                    {"e2m1x2", real, 8, Format::e2m1, 2},
                                    {"ue8m0x2", real, 16, Format::e8m0, 2}};
  const Type* found = std::ranges::find(kTypes, name, &Type::name);
  return found == std::end(kTypes) ? nullptr : found;
}

}  // namespace kernvet::cuda::ptx
