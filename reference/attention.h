#pragma once

#include "reference/expected.h"
#include "reference/precision.h"
#include "reference/spec/attention.h"

namespace kernvet::reference {

// Returns `out` and `lse`; every gradient if `d_out` is given; and `keep_out` if that is given.
// Output views are validated, but neither read nor written. Memory is linear in sequence length.
Expectations attention(const AttentionArgs& args, const Precision& precision = float64_precision());

}  // namespace kernvet::reference
