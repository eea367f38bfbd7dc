#pragma once

#include "properties/op/case.h"
#include "reference/spec/grouped_matmul.h"

namespace kernvet {

Op grouped_matmul_definition();
Examples grouped_matmul_examples();
GroupedMatmulArgs grouped_matmul_args(const Case& call);

}  // namespace kernvet
