#pragma once

#include "properties/op/case.h"
#include "reference/spec/swiglu.h"

namespace kernvet {

Op swiglu_definition();
Examples swiglu_examples();
SwiGluArgs swiglu_args(const Case& call);

}  // namespace kernvet
