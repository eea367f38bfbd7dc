#pragma once

#include "reference/bounds/expected.h"
#include "reference/bounds/piece.h"
#include "reference/bounds/precision.h"
#include "reference/spec/layernorm.h"

namespace kernvet::reference {

// Returns `out`, `mean` and `rstd`, and the gradient of each input if `d_out` is given.
Expectations layernorm(const LayerNormArgs& args, const Precision& precision = float64_precision());

// The same, for any rows and columns.
std::vector<Sheet> layernorm_sheets(const LayerNormArgs& args, const Precision& precision);

}  // namespace kernvet::reference
