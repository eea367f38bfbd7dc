#pragma once

#include "properties/op/case.h"
#include "reference/spec/scaled_matmul.h"

namespace kernvet {

Op scaled_matmul_definition();
Examples scaled_matmul_examples();
ScaledMatmulArgs scaled_matmul_args(const Case& call);

}  // namespace kernvet
