#pragma once

#include "properties/op/case.h"
#include "reference/spec/layernorm.h"

namespace kernvet {

Op layernorm_definition();
Examples layernorm_examples();
LayerNormArgs layernorm_args(const Case& call);

}  // namespace kernvet
