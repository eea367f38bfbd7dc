// One tile of attention's backward pass, with P recomputed from lse:
//   p = exp(s - lse)          d_s = p · ((v d_outᵀ) · dropout - delta)
#pragma once

#include "optimized/cpu/ops/attention/tile.h"

namespace kernvet::cpu {

class GradientTile {
 public:
  GradientTile(const AttentionProblem& problem, Carver& scratch);

  // `delta` is dense, in the shape of lse.
  void load(const RowSpan& span, const TensorView& delta);
  // Fills `weights` and `d_scores`, the latter from before the soft-cap if `through_cap`.
  // False if the whole tile is hidden.
  bool compute(const TileExtent& extent, bool through_cap);

  QueryTile& queries() { return tile_; }
  const float* d_out() const { return d_out_; }            // [lane][spread_stride(Dv)]
  const float* weights() const { return tile_.scores(); }  // [key][lane] p · dropout
  const float* d_scores() const { return d_scores_; }      // [key][lane]

 private:
  const AttentionProblem& problem_;
  QueryTile tile_;
  alignas(64) PerLane<float> lse_{};
  alignas(64) PerLane<float> delta_{};
  float* d_out_;
  float* d_out_columns_;  // [Dv][kSpreadRows]
  float* d_scores_;
  float* cap_slope_;
};

// d_bias, as a pass of its own: a broadcast bias sums over rows that different tasks own.
Index bias_gradient_floats(const AttentionProblem& problem);
void bias_gradient(const AttentionProblem& problem, const TensorView& delta, float* scratch);

}  // namespace kernvet::cpu
