#pragma once

#include "properties/op/case.h"
#include "reference/spec/rmsnorm.h"

namespace kernvet {

Op rmsnorm_definition();
Examples rmsnorm_examples();
RmsNormArgs rmsnorm_args(const Case& call);

}  // namespace kernvet
