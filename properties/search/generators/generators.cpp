#include "properties/search/generators/generators.h"

namespace kernvet {

Generator generator_of(const Op& op) {
  static const std::map<std::string_view, Generator> generators{
      {"attention", draw_attention},
  };
  return generators.at(op.name);
}

}  // namespace kernvet
