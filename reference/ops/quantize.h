#pragma once

#include "reference/bounds/expected.h"
#include "reference/bounds/piece.h"
#include "reference/bounds/precision.h"
#include "reference/spec/quantize.h"

namespace kernvet::reference {

// Returns `scale`, and the values that `codes` stand for. Both are to be matched bit for bit.
Expectations quantize(const QuantizeArgs& args, const Precision& precision = float64_precision());

// The same, for any rows and columns.
std::vector<Sheet> quantize_sheets(const QuantizeArgs& args, const Precision& precision);

}  // namespace kernvet::reference
