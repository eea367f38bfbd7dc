#pragma once

#include "reference/bounds/expected.h"
#include "reference/bounds/piece.h"
#include "reference/bounds/precision.h"
#include "reference/spec/linear.h"

namespace kernvet::reference {

// Returns `out`, and `d_x`, `d_weight` and `d_bias` if `d_out` is given.
Expectations linear(const LinearArgs& args, const Precision& precision = float64_precision());

// The same, for any rows and columns.
std::vector<Sheet> linear_sheets(const LinearArgs& args, const Precision& precision);

}  // namespace kernvet::reference
