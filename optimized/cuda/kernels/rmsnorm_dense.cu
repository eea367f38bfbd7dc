// rmsnorm.cu's equations, on rows that are held in registers.
#include "optimized/cuda/kernels/dense_rows.cuh"

namespace kernvet::cuda::kernels {

// x, or x + residual.
template <bool kResidual, class Row, class Share>
KERNVET_DEVICE void load_norm_input(const RmsNormParams& p, int row, const Share& share,
                                    float (&x)[Row::kCount]) {
  const Row given(p.x, row, share);
  each_of<Row::kCount>([&](int i) { x[i] = given[i]; });
  if constexpr (kResidual) {
    const Row residual(p.residual, row, share);
    each_of<Row::kCount>([&](int i) { x[i] += residual[i]; });
  }
}

template <int kVariant>
struct DenseRmsNormForward {
  static constexpr bool kResidual = kKindOf<kVariant> == 1;
  using Params = RmsNormParams;
  using Row = DenseRow<kDenseTypeOf<kVariant>, kForwardRuns>;
  static constexpr int kThreads = kRowThreads;

  static KERNVET_DEVICE void run(const Params& p) {
    const int row = row_of_team(p.dense_team), team = p.dense_team.value;
    const RowShare<kForwardRuns> share(team, row < p.x.rows.size ? p.x.columns.size : 0);
    float x[Row::kCount], squares = 0;
    load_norm_input<kResidual, Row>(p, row, share, x);
    const Row gamma(p.gamma, 0, share);
    each_of<Row::kCount>([&](int i) { squares = multiply_add(x[i], x[i], squares); });
    const float rstd = 1 / sqrtf(team_sum(squares, team, 0) / p.x.columns.size + p.eps);
    if (kResidual && p.residual_out)
      Row::store(p.residual_out, row, share, [&](int i) { return x[i]; });
    Row::store(p.out, row, share, [&](int i) { return x[i] * rstd * (gamma[i] + p.gamma_offset); });
    if (p.rstd && share.first == 0 && share.has(0))
      store_real(p.rstd, row * p.rstd.rows.strides[0], rstd);
  }
};

// A block takes a part of the rows. Each thread sums the d_gamma of its own columns, in order.
template <int kVariant>
struct DenseRmsNormBackward {
  static constexpr bool kResidual = kKindOf<kVariant> == 1;
  using Params = RmsNormParams;
  using Row = DenseRow<kDenseTypeOf<kVariant>, kBackwardRuns>;
  static constexpr int kThreads = kMostDenseThreads;
  static constexpr int kLeastBlocks = 1;

  static KERNVET_DEVICE void run(const Params& p) {
    const RowShare<kBackwardRuns> share(block_threads(), p.x.columns.size);
    const Row gamma(p.gamma, 0, share);
    float d_gamma[Row::kCount] = {};
    SharedAddress scratch = 0;
    for (int row = block_index(); row < p.x.rows.size; row += p.d_gamma_parts.rows.size) {
      float n[Row::kCount], g[Row::kCount], projection = 0;
      load_norm_input<kResidual, Row>(p, row, share, n);
      const Row d_out(p.d_out, row, share);
      const float rstd = load_real(p.rstd, row * p.rstd.rows.strides[0]);
      each_of<Row::kCount>([&](int i) {
        n[i] *= rstd;
        g[i] = d_out[i] * (gamma[i] + p.gamma_offset);
        d_gamma[i] = multiply_add(d_out[i], n[i], d_gamma[i]);
        projection = multiply_add(g[i], n[i], projection);
      });
      const float mean =
          team_sum(projection, block_threads(), scratch ^= 4 * kWarp) / p.x.columns.size;
      each_of<Row::kCount>([&](int i) { g[i] = multiply_add(-n[i], mean, g[i]) * rstd; });
      if (kResidual && p.d_residual_out) {
        const Row more(p.d_residual_out, row, share);
        each_of<Row::kCount>([&](int i) { g[i] += more[i]; });
      }
      if (p.d_x) Row::store(p.d_x, row, share, [&](int i) { return g[i]; });
      if (kResidual && p.d_residual)
        Row::store(p.d_residual, row, share, [&](int i) { return g[i]; });
    }
    DenseRow<DType::f32, kBackwardRuns>::store(p.d_gamma_parts, block_index(), share,
                                               [&](int i) { return d_gamma[i]; });
  }
};

void add_rmsnorm_dense(KernelTable& table) {
  add_variants<DenseRmsNormForward, 2 * kDenseTypes.size()>(table);
  add_variants<DenseRmsNormBackward, 2 * kDenseTypes.size()>(table);
}

}  // namespace kernvet::cuda::kernels
