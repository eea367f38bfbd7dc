#pragma once

#include "properties/op/definition.h"
#include "reference/spec/quantize.h"

namespace kernvet {

OpDefinition quantize_definition();
Examples quantize_examples();
QuantizeArgs quantize_args(const Case& call);

}  // namespace kernvet
