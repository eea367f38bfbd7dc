// An addition is a tensor, a setting or a choice that joined an op after its release. A kernel that
// was written before it must keep its verdict, so it gets an addition only by asking for it.
#pragma once

#include "properties/op/op.h"

namespace kernvet {

bool is_added(const Op& op, std::string_view name);  // a tensor, a field or an option

// Whether the option's value is one of its added choices.
bool has_added_choice(const Options& options, std::string_view name);

}  // namespace kernvet
