#pragma once

#include "reference/expected.h"
#include "reference/precision.h"
#include "reference/spec/attention.h"

namespace kernvet::reference {

// Returns `out` and `lse`; every gradient if `d_out` is given; and `keep_out` if that is given.
// Output views are validated, but neither read nor written. Memory is linear in sequence length.
//
// With `sample_rows`, `out` and `lse` are worked out for about that many rows of each sequence, and
// for those whose d_out is not zero. The others' drift is infinite. Gradients are always whole.
Expectations attention(const AttentionArgs& args, const Precision& precision = float64_precision(),
                       Index sample_rows = 0);

// Bool, in the full shape that bias broadcasts to.
Tensor attention_visible(const AttentionArgs& args);

bool is_sampled_row(Index row, Index rows, Index sample_rows);

}  // namespace kernvet::reference
