#pragma once

#include "reference/bounds/expected.h"
#include "reference/bounds/piece.h"
#include "reference/bounds/precision.h"
#include "reference/spec/rmsnorm.h"

namespace kernvet::reference {

// Returns `out` and `rstd`, and `d_x` and `d_gamma` if `d_out` is given. With a `residual`, also
// `residual_out` and `d_residual`.
Expectations rmsnorm(const RmsNormArgs& args, const Precision& precision = float64_precision());

// The same, for any rows and columns.
std::vector<Sheet> rmsnorm_sheets(const RmsNormArgs& args, const Precision& precision);

}  // namespace kernvet::reference
