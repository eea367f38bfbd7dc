#pragma once

#include "properties/op/op.h"
#include "reference/spec/rmsnorm.h"

namespace kernvet {

const Op& rmsnorm_op();
RmsNormArgs rmsnorm_args(const Case& call);

}  // namespace kernvet
