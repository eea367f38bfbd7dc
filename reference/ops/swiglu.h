#pragma once

#include "reference/bounds/expected.h"
#include "reference/bounds/piece.h"
#include "reference/bounds/precision.h"
#include "reference/spec/swiglu.h"

namespace kernvet::reference {

// Returns `out`, and `d_gate` and `d_up` if `d_out` is given.
Expectations swiglu(const SwiGluArgs& args, const Precision& precision = float64_precision());

// The same, for any rows and columns.
std::vector<Sheet> swiglu_sheets(const SwiGluArgs& args, const Precision& precision);

}  // namespace kernvet::reference
