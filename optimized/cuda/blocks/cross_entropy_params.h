// What the host tells the cross-entropy kernels.
#pragma once

#include "optimized/cuda/blocks/row_params.h"

namespace kernvet::cuda {

struct CrossEntropyParams {
  Matrix logits, target, lse, d_out, d_logits;
  Matrix losses;   // of each row: `out`, or scratch that is then summed
  Matrix total;    // `out`, if it is reduced
  float* divisor;  // for backward: the kept rows of a mean, which the device counts
  Index ignore_index;
  float smoothing, softcap, z_loss;
  float smoothing_of_each;  // smoothing / V
  bool is_mean, is_reduced;
  int team;  // threads to a row, in forward
  Pieces pieces;
};

}  // namespace kernvet::cuda
