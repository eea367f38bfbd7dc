#include "reference/spec/dtype.h"

#include <array>

namespace kernvet {
namespace {

struct TypeInfo {
  std::string_view name;
  Index bits;
};

// In the order of DType.
constexpr std::array<TypeInfo, 19> kTypes{{{"none", 0},
                                           {"f64", 64},
                                           {"f32", 32},
                                           {"f16", 16},
                                           {"bf16", 16},
                                           {"e4m3", 8},
                                           {"e5m2", 8},
                                           {"e4m3fnuz", 8},
                                           {"e5m2fnuz", 8},
                                           {"bool", 8},
                                           {"u8", 8},
                                           {"i8", 8},
                                           {"u16", 16},
                                           {"i16", 16},
                                           {"u32", 32},
                                           {"i32", 32},
                                           {"u64", 64},
                                           {"i64", 64},
                                           {"e2m1", 8}}};

}  // namespace

std::string_view name_of(DType dtype) { return kTypes[static_cast<std::size_t>(dtype)].name; }

std::optional<DType> dtype_named(std::string_view name) {
  for (std::size_t i = 1; i < kTypes.size(); ++i) {
    if (kTypes[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

Index bit_width_of(DType dtype) { return kTypes[static_cast<std::size_t>(dtype)].bits; }

Index size_of(DType dtype) { return (bit_width_of(dtype) + 7) / 8; }

}  // namespace kernvet
