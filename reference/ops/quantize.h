#pragma once

#include "reference/bounds/expected.h"
#include "reference/bounds/piece.h"
#include "reference/bounds/precision.h"
#include "reference/spec/quantize.h"

namespace kernvet::reference {

// Returns `scale`, and the values that `codes` stand for. Both are to be matched bit for bit.
Expectations quantize(const QuantizeArgs& args, const Precision& precision = float64_precision());

// How a kernel's scales may differ from the contract's for tiny and all-zero blocks.
struct ScaleConventions {
  float amax_floor = 0;  // a smaller amax is raised to this
  float zero_scale = 1;  // of an all-zero block
};

// The same, for any rows and columns.
std::vector<Sheet> quantize_sheets(const QuantizeArgs& args, const Precision& precision);
std::vector<Sheet> quantize_sheets(const QuantizeArgs& args, const Precision& precision,
                                   const ScaleConventions& conventions);

}  // namespace kernvet::reference
