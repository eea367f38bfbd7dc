#pragma once

#include "properties/op/op.h"
#include "reference/spec/swiglu.h"

namespace kernvet {

const Op& swiglu_op();
SwiGluArgs swiglu_args(const Case& call);

}  // namespace kernvet
