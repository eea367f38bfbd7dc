#pragma once

#include "reference/expected.h"
#include "reference/precision.h"
#include "reference/spec/rope.h"

namespace kernvet::reference {

// Returns `out`, and `d_x` if `d_out` is given.
Expectations rope(const RopeArgs& args, const Precision& precision = float64_precision());

}  // namespace kernvet::reference
