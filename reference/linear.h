#pragma once

#include "reference/expected.h"
#include "reference/precision.h"
#include "reference/spec/linear.h"

namespace kernvet::reference {

// Returns `out`, and `d_x`, `d_weight` and `d_bias` if `d_out` is given.
Expectations linear(const LinearArgs& args, const Precision& precision = float64_precision());

}  // namespace kernvet::reference
