#pragma once

#include "properties/op/definition.h"
#include "reference/spec/linear.h"

namespace kernvet {

OpDefinition linear_definition();
Examples linear_examples();
LinearArgs linear_args(const Case& call);

}  // namespace kernvet
