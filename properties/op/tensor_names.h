#pragma once

#include <string>

#include "properties/op/op.h"

namespace kernvet {

// The op's own name for a tensor that people call `Q`, `query`, `o`, `dq` or `grad_out`; else
// empty.
std::string canonical_name(const Op& op, std::string_view name, DType dtype);

Names tensor_names(const Op& op);  // inputs, then outputs

}  // namespace kernvet
