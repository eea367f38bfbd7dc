// The descriptor fields that most ops have.
#pragma once

#include "properties/op/options.h"

namespace kernvet {

OptionSpec count_field(std::string_view name);  // a size that may be 0
OptionSpec width_field(std::string_view name);  // a size of at least 1
OptionSpec batch_field();                       // `B`; without it, there is no batch axis

Names with_common_families(const Names& own);

}  // namespace kernvet
