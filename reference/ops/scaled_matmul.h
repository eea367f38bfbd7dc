#pragma once

#include "reference/bounds/expected.h"
#include "reference/bounds/piece.h"
#include "reference/bounds/precision.h"
#include "reference/spec/scaled_matmul.h"

namespace kernvet::reference {

// Returns `out`: the exact product of the quantized inputs.
Expectations scaled_matmul(const ScaledMatmulArgs& args,
                           const Precision& precision = float64_precision());

// The same, for any rows and columns.
std::vector<Sheet> scaled_matmul_sheets(const ScaledMatmulArgs& args, const Precision& precision);

}  // namespace kernvet::reference
