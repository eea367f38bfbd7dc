#include "reference/spec/dtype.h"

#include <array>

namespace kernvet {
namespace {

struct TypeInfo {
  std::string_view name;
  Index size;
};

// In the order of DType.
constexpr std::array<TypeInfo, 18> kTypes{{{"none", 0},
                                           {"f64", 8},
                                           {"f32", 4},
                                           {"f16", 2},
                                           {"bf16", 2},
                                           {"e4m3", 1},
                                           {"e5m2", 1},
                                           {"e4m3fnuz", 1},
                                           {"e5m2fnuz", 1},
                                           {"bool", 1},
                                           {"u8", 1},
                                           {"i8", 1},
                                           {"u16", 2},
                                           {"i16", 2},
                                           {"u32", 4},
                                           {"i32", 4},
                                           {"u64", 8},
                                           {"i64", 8}}};

}  // namespace

std::string_view name_of(DType dtype) { return kTypes[static_cast<std::size_t>(dtype)].name; }

std::optional<DType> dtype_named(std::string_view name) {
  for (std::size_t i = 1; i < kTypes.size(); ++i) {
    if (kTypes[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

Index size_of(DType dtype) { return kTypes[static_cast<std::size_t>(dtype)].size; }

}  // namespace kernvet
