#include "optimized/cpu/ops/attention/gradient_tile.h"

#include <cmath>

#include "optimized/cpu/blocks/tile_product.h"

namespace kernvet::cpu {

GradientTile::GradientTile(const AttentionProblem& problem, Carver& scratch)
    : problem_(problem),
      tile_(problem, scratch),
      d_out_(scratch.take(kTileRows * spread_stride(problem.value_dim))),
      d_out_columns_(scratch.take(problem.value_dim * kSpreadRows)),
      d_scores_(scratch.take(kTileKeys * kTileRows)),
      cap_slope_(scratch.take(kTileKeys * kTileRows)) {}

void GradientTile::load(const RowSpan& span, const TensorView& delta) {
  const Index width = problem_.value_dim;
  tile_.load(span);
  tile_.gather(problem_.args.d_out, d_out_, spread_stride(width));
  transpose(d_out_, spread_stride(width), tile_.lanes(), width, d_out_columns_, kSpreadRows);
  const HeadRows lse_rows(problem_.by_row(problem_.args.lse), span.b, span.sequence.first_query);
  const HeadRows delta_rows(problem_.by_row(delta), span.b, span.sequence.first_query);
  lse_.fill(0);
  delta_.fill(0);
  for (Index row = 0; row < span.rows; ++row) {
    const float lse = widen_one(lse_rows.at(span.head(row), span.query(row)));
    lse_[row] = std::isinf(lse) ? 0 : lse;  // an empty row's scores are all -inf: p = 0
    delta_[row] = widen_one(delta_rows.at(span.head(row), span.query(row)));
  }
}

bool GradientTile::compute(const TileExtent& extent, bool through_cap) {
  float* cap_slope = through_cap && problem_.args.options.softcap > 0 ? cap_slope_ : nullptr;
  if (!tile_.compute_scores(extent, cap_slope)) return false;
  const FloatRows values = tile_.values(extent);
  multiply({.a = values.data,
            .a_row_stride = values.stride,
            .a_depth_stride = 1,
            .b = d_out_columns_,
            .b_stride = kSpreadRows,
            .c = d_scores_,
            .c_stride = kTileRows,
            .rows = extent.keys,
            .columns = extent.lanes,
            .depth = problem_.value_dim});
  softmax_gradient(tile_.scores(), d_scores_, extent,
                   {lse_.data(), delta_.data(), tile_.dropout(), cap_slope});
  return true;
}

}  // namespace kernvet::cpu
