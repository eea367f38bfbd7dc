// Carries each rounding of a sound attention kernel to the outputs, to first order. This is derived
// by hand, where the other ops use bounded.h, because softmax correlates its errors: one in a row's
// denominator or in its delta is shared by every key, and largely cancels.
//
// Forward:  q kᵀ is summed and scaled → the score is capped and biased → exp turns that absolute
//           error into a relative one in P → the denominator is summed → P v is summed.
// Backward: P is recomputed from lse → dP = d_out vᵀ → delta = d_out · out → dS = P · (dP - delta)
//           → dS and P are rounded, and summed into the gradients.
#pragma once

#include "reference/bounds/precision.h"
#include "reference/ops/attention/block.h"

namespace kernvet::reference {

struct ForwardErrors {
  Column keys;         // [m] how many each row sees
  Matrix scaled_dots;  // [m,n] the error of scale · q kᵀ
  Matrix p;            // [m,n] from the scores and exp, before normalizing
  Column p_sink;       // [m]
  Column weights;      // [m] the relative error that those leave in the denominator
  Column summing;      // [m] the relative error of adding the denominator up
  Matrix out_summing;  // [m,Dv] the error of adding `out` up
  Error out, lse;
  Column varied;  // [m] 1 where the row's weights round independently, else 0
  // Where the sum over keys is examined (long_sums.h): the part of `p` that can line up along a
  // row, and how many of a row's scores are alike.
  Matrix p_shared;
  Column repeats;
};

// How the sums that span several blocks are laid out.
struct GradientSums {
  bool has_bias = false;
  bool bias_spans_keys = false;  // one element of bias serves a whole row
  bool has_sinks = false;
};

struct BackwardErrors {
  Error d_q;
  Share d_k, d_v, d_bias, d_sink;
};

ForwardErrors forward_errors(const AttentionBlock& x, const AttentionForward& f,
                             const Precision& precision);

BackwardErrors backward_errors(const AttentionBlock& x, const AttentionForward& f,
                               const AttentionBackward& g, const ForwardErrors& e,
                               const Precision& precision, const GradientSums& sums);

// FlashAttention and PyTorch round each query head's d_k and d_v before they sum over the group.
Share head_rounding(const Matrix& total, const Precision& precision);

}  // namespace kernvet::reference
