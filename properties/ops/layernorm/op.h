#pragma once

#include "properties/op/definition.h"
#include "reference/spec/layernorm.h"

namespace kernvet {

OpDefinition layernorm_definition();
Examples layernorm_examples();
LayerNormArgs layernorm_args(const Case& call);

}  // namespace kernvet
