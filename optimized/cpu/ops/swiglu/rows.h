// The vector loops of the gated activations, on f32 rows. An output may be one of the inputs.
#pragma once

#include "reference/spec/swiglu.h"

namespace kernvet::cpu {

void swiglu_row(const SwiGluOptions& options, const float* gate, const float* up, Index n,
                float* out);
void swiglu_row_gradient(const SwiGluOptions& options, const float* gate, const float* up,
                         const float* d_out, Index n, float* d_gate, float* d_up);

}  // namespace kernvet::cpu
