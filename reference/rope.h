#pragma once

#include "reference/expected.h"
#include "reference/piece.h"
#include "reference/precision.h"
#include "reference/spec/rope.h"

namespace kernvet::reference {

// Returns `out`, and `d_x` if `d_out` is given.
Expectations rope(const RopeArgs& args, const Precision& precision = float64_precision());

// The same, for any rows and columns.
std::vector<Sheet> rope_sheets(const RopeArgs& args, const Precision& precision);

}  // namespace kernvet::reference
