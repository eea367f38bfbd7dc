#include "properties/ops/common/generator/widths.h"

#include <fmt/core.h>

namespace kernvet {

Recipes real_widths(std::string_view rows, std::string_view size, const Integers& widths,
                    Index widest_tall, std::string_view rest) {
  Recipes recipes;
  const auto add = [&](const std::string& width, std::string_view height) {
    recipes.push_back(fmt::format("{}={} {}={} {}", size, width, rows, height, rest));
  };
  for (const Index width : widths) {
    add(std::to_string(width), "513:560");
    add(fmt::format("{}|{}", width - 1, width + 1), "257:300");
    if (width <= widest_tall) add(std::to_string(width), "2049:2100 backward=false");
  }
  return recipes;
}

}  // namespace kernvet
