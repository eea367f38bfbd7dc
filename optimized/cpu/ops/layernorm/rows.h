// LayerNorm's vector loops, on f32 rows of n elements. An output may be one of the inputs.
#pragma once

#include "optimized/cpu/blocks/convert.h"

namespace kernvet::cpu {

struct RowMoments {
  float mean, rstd;
};

RowMoments layernorm_row(const float* x, const float* gamma, const float* beta, double eps, Index n,
                         RowTarget out);
// Adds the row's terms to `d_gamma` and `d_beta`.
void layernorm_row_gradient(const float* x, const float* gamma, const float* d_out,
                            RowMoments moments, Index n, RowTarget d_x, float* d_gamma,
                            float* d_beta);

}  // namespace kernvet::cpu
