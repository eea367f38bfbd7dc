#pragma once

#include "reference/bounds/expected.h"
#include "reference/bounds/piece.h"
#include "reference/bounds/precision.h"
#include "reference/spec/grouped_matmul.h"

namespace kernvet::reference {

// Returns `out`, and `d_x` and `d_weight` if `d_out` is given.
Expectations grouped_matmul(const GroupedMatmulArgs& args,
                            const Precision& precision = float64_precision());

// The same, for any rows and columns.
std::vector<Sheet> grouped_matmul_sheets(const GroupedMatmulArgs& args, const Precision& precision);

}  // namespace kernvet::reference
