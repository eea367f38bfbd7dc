#pragma once

#include "properties/op/definition.h"
#include "reference/spec/swiglu.h"

namespace kernvet {

OpDefinition swiglu_definition();
Examples swiglu_examples();
SwiGluArgs swiglu_args(const Case& call);

}  // namespace kernvet
