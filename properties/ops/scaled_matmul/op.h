#pragma once

#include "properties/op/op.h"
#include "reference/spec/scaled_matmul.h"

namespace kernvet {

const Op& scaled_matmul_op();
ScaledMatmulArgs scaled_matmul_args(const Case& call);

}  // namespace kernvet
