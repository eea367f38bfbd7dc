#pragma once

#include "properties/op/case.h"
#include "reference/spec/linear.h"

namespace kernvet {

Op linear_definition();
Examples linear_examples();
LinearArgs linear_args(const Case& call);

}  // namespace kernvet
