#pragma once

#include "reference/bounds/expected.h"
#include "reference/bounds/piece.h"
#include "reference/bounds/precision.h"
#include "reference/spec/rope.h"

namespace kernvet::reference {

// Returns `out`, and `d_x` if `d_out` is given.
Expectations rope(const RopeArgs& args, const Precision& precision = float64_precision());

// The same, for any rows and columns.
std::vector<Sheet> rope_sheets(const RopeArgs& args, const Precision& precision);

}  // namespace kernvet::reference
