#pragma once

#include "reference/expected.h"
#include "reference/precision.h"
#include "reference/spec/quantize.h"

namespace kernvet::reference {

// Returns `scale`, and the values that `codes` stand for. Both are to be matched bit for bit.
Expectations quantize(const QuantizeArgs& args, const Precision& precision = float64_precision());

}  // namespace kernvet::reference
