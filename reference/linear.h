#pragma once

#include "reference/expected.h"
#include "reference/piece.h"
#include "reference/precision.h"
#include "reference/spec/linear.h"

namespace kernvet::reference {

// Returns `out`, and `d_x`, `d_weight` and `d_bias` if `d_out` is given.
Expectations linear(const LinearArgs& args, const Precision& precision = float64_precision());

// The same, for any rows and columns.
std::vector<Sheet> linear_sheets(const LinearArgs& args, const Precision& precision);

}  // namespace kernvet::reference
