// What the host tells the LayerNorm kernels.
#pragma once

#include "optimized/cuda/blocks/row_params.h"

namespace kernvet::cuda {

struct LayerNormParams {
  static constexpr int kSlab = 4096;  // columns whose two sums one block keeps in shared memory

  Matrix x, gamma, beta, d_out, out, mean, rstd, d_x;
  Matrix d_gamma_parts, d_beta_parts;  // f32 [parts][E]
  float eps;
  int team;  // threads to a row, in forward
  Divisor dense_team;
};

}  // namespace kernvet::cuda
