#pragma once

#include "reference/expected.h"
#include "reference/precision.h"
#include "reference/spec/swiglu.h"

namespace kernvet::reference {

// Returns `out`, and `d_gate` and `d_up` if `d_out` is given.
Expectations swiglu(const SwiGluArgs& args, const Precision& precision = float64_precision());

}  // namespace kernvet::reference
