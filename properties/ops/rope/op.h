#pragma once

#include "properties/op/op.h"
#include "reference/spec/rope.h"

namespace kernvet {

const Op& rope_op();
RopeArgs rope_args(const Case& call);

}  // namespace kernvet
