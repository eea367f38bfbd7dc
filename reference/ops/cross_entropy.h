#pragma once

#include "reference/bounds/expected.h"
#include "reference/bounds/piece.h"
#include "reference/bounds/precision.h"
#include "reference/spec/cross_entropy.h"

namespace kernvet::reference {

// Returns `out` and `lse`, and `d_logits` if `d_out` is given. An ignored row's `lse` is 0, and may
// be anything.
Expectations cross_entropy(const CrossEntropyArgs& args,
                           const Precision& precision = float64_precision());

// The same, for any rows. With `empty_nan`, the mean of no rows may be NaN as well as 0.
std::vector<Sheet> cross_entropy_sheets(const CrossEntropyArgs& args, const Precision& precision,
                                        bool empty_nan = false);

}  // namespace kernvet::reference
