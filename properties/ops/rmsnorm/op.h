#pragma once

#include "properties/op/definition.h"
#include "reference/spec/rmsnorm.h"

namespace kernvet {

OpDefinition rmsnorm_definition();
Examples rmsnorm_examples();
RmsNormArgs rmsnorm_args(const Case& call);

}  // namespace kernvet
