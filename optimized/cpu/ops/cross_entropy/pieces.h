// Cross-entropy's vector loops, on n f32 logits of a row. An output may be the input.
#pragma once

#include <limits>

#include "reference/spec/dtype.h"

namespace kernvet::cpu {

const float* soft_capped(const float* logits, float softcap, Index n, float* z);  // returns z

struct LogitSums {
  float largest = -std::numeric_limits<float>::infinity();
  double sum = 0;    // of exp(z - largest)
  double total = 0;  // of z
};
void add_logits(const float* z, Index n, LogitSums& row);

// d_z = (of_p · exp(z - lse) - uniform - of_target · onehot) · weight
struct LossSlope {
  float lse, softcap, of_p, uniform, of_target, weight;
};
// `target` may lie outside the piece.
void loss_gradient(const float* logits, const LossSlope& slope, Index target, Index n,
                   float* d_logits);

}  // namespace kernvet::cpu
