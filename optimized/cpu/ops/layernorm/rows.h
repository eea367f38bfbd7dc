// LayerNorm's vector loops, on f32 rows of n elements. An output may be one of the inputs.
#pragma once

#include "reference/spec/dtype.h"

namespace kernvet::cpu {

struct RowMoments {
  float mean, rstd;
};

// With `streams`, the result goes around the cache to a row that is aligned to 64 bytes.
RowMoments layernorm_row(const float* x, const float* gamma, const float* beta, double eps, Index n,
                         float* out, bool streams);
// Adds the row's terms to `d_gamma` and `d_beta`.
void layernorm_row_gradient(const float* x, const float* gamma, const float* d_out,
                            RowMoments moments, Index n, float* d_x, float* d_gamma, float* d_beta,
                            bool streams);

}  // namespace kernvet::cpu
