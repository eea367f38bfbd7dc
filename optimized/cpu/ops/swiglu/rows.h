// The vector loops of the gated activations, on f32 rows. An output may be one of the inputs.
#pragma once

#include "optimized/cpu/blocks/convert.h"
#include "reference/spec/swiglu.h"

namespace kernvet::cpu {

void swiglu_row(const SwiGluOptions& options, const float* gate, const float* up, Index n,
                RowTarget out);
void swiglu_row_gradient(const SwiGluOptions& options, const float* gate, const float* up,
                         const float* d_out, Index n, RowTarget d_gate, RowTarget d_up);

}  // namespace kernvet::cpu
