// One query head of the small attention kernel: its operands as floats, and its scores by row.
#pragma once

#include "properties/ops/common/faults/grid.h"
#include "reference/spec/attention.h"

namespace kernvet::faults {

struct ScoreRow {
  Floats s;          // -inf where hidden
  Floats cap_slope;  // the soft-cap's derivative
  Floats dropout;    // keep / (1 - dropout_p)
};

class Head {
 public:
  Head(const AttentionProblem& of, const Variant& as, Index sequence_index, Index query_head);

  ScoreRow scores(Index i, bool backward) const;
  float exp(float x) const;

  TensorView own_rows(const TensorView& by_head) const;
  TensorView own_keys(const TensorView& like_k) const;  // all of them, padding too
  Tensor used_keys(const TensorView& like_k) const;     // from their pages, if they have any

  const AttentionProblem& problem;
  const Variant& variant;
  Index b, h, kv_head;
  Sequence sequence;
  DType operands;
  float scale, sink, slope;
  Grid q, k, v;  // k and v hold the used keys

 private:
  // f16 cannot hold the extreme scores that the search draws, nor FP8 any.
  DType eager_type() const { return operands == DType::bf16 ? operands : DType::f32; }
  Floats dots(Index i) const;
  Floats dropout_row(Index i, bool backward) const;
  Floats score_input(const TensorView& like_bias, Index i) const;
  Index diagonal(Index i) const;

  Grid k_columns_;
};

}  // namespace kernvet::faults
