#pragma once

#include "properties/op/op.h"
#include "reference/spec/quantize.h"

namespace kernvet {

const Op& quantize_op();
QuantizeArgs quantize_args(const Case& call);

}  // namespace kernvet
