// Attention for m query rows of one head, against the n keys that any of them can see. Every step
// is kept, because the allowance is derived from the same quantities.
#pragma once

#include "reference/bounds/rounding_model.h"
#include "reference/numerics/matrix.h"

namespace kernvet::reference {

struct AttentionBlock {
  Matrix q;               // [m,D]
  Matrix k;               // [n,D]
  Matrix v;               // [n,Dv]
  Matrix d_out;           // [m,Dv]
  Matrix visible;         // [m,n] 1 or 0
  Matrix bias;            // [m,n] 0 where hidden
  Matrix alibi;           // [m,n] slope * distance
  Matrix dropout;         // [m,n] keep / (1 - dropout_p)
  Column parity;          // [m] 1 for an even row of the sequence, -1 for an odd one
  Indices gradient_keys;  // the c of the n keys whose d_k and d_v are wanted
  double scale = 1;
  double softcap = 0;
  double sink = -kInfinity;
};

struct AttentionForward {
  Matrix dots;       // [m,n] q kᵀ
  Matrix capped;     // [m,n] scaled and soft-capped
  Matrix cap_slope;  // [m,n] the soft-cap's derivative
  Matrix s;          // [m,n] -inf where hidden
  Matrix p;          // [m,n]
  Column p_sink;     // [m] the sink's share of the softmax
  Column lse;        // [m]
  Matrix out;        // [m,Dv]
};

struct AttentionBackward {
  Matrix d_weights;  // [m,n] d_out vᵀ
  Matrix d_p;        // [m,n]
  Column delta;      // [m] d_out · out
  Matrix d_s;        // [m,n] this block's terms of d_bias
  Matrix d_dots;     // [m,n]
  Matrix d_q;        // [m,D]
  Matrix d_k;        // [c,D] this block's share
  Matrix d_v;        // [c,Dv] this block's share
  Column d_sink;     // [m] this block's terms
};

AttentionForward forward(const AttentionBlock& x);
AttentionBackward backward(const AttentionBlock& x, const AttentionForward& f);

}  // namespace kernvet::reference
