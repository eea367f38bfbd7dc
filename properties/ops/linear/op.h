#pragma once

#include "properties/op/op.h"
#include "reference/spec/linear.h"

namespace kernvet {

const Op& linear_op();
LinearArgs linear_args(const Case& call);

}  // namespace kernvet
