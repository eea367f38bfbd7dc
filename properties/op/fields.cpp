#include "properties/op/fields.h"

namespace kernvet {

OptionSpec count_field(std::string_view name) {
  return OptionSpec::integer(name, Index{1}, 0).as(OptionSpec::Use::size);
}

OptionSpec width_field(std::string_view name) {
  return OptionSpec::integer(name, Index{1}, 1).as(OptionSpec::Use::size);
}

OptionSpec batch_field() { return OptionSpec::integer("B", {}, 0).as(OptionSpec::Use::size); }

Names with_common_families(const Names& own) {
  Names families{"normal", "offset", "outliers", "small", "constant"};
  families.insert(families.end(), own.begin(), own.end());
  return families;
}

}  // namespace kernvet
