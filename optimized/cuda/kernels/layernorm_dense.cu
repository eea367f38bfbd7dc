// layernorm.cu's equations, on rows that are held in registers. There must be a gamma.
#include "optimized/cuda/blocks/layernorm_params.h"
#include "optimized/cuda/kernels/dense_rows.cuh"

namespace kernvet::cuda::kernels {

template <int kVariant>
struct DenseLayerNormForward {
  using Params = LayerNormParams;
  using Row = DenseRow<kDenseTypeOf<kVariant>, kForwardRuns>;
  static constexpr int kThreads = kRowThreads;

  static KERNVET_DEVICE void run(const Params& p) {
    const int row = row_of_team(p.dense_team), team = p.dense_team.value;
    const RowShare<kForwardRuns> share(team, row < p.x.rows.size ? p.x.columns.size : 0);
    const Row x(p.x, row, share), gamma(p.gamma, 0, share);
    const Row beta(p.beta, 0, {team, p.beta ? share.end : 0});
    float centered[Row::kCount], total = 0, squares = 0;
    each_of<Row::kCount>([&](int i) { total += x[i]; });
    const float mean = team_sum(total, team, 0) / p.x.columns.size;
    each_of<Row::kCount>([&](int i) {
      centered[i] = x[i] - (share.has(i / kRun) ? mean : 0);
      squares = multiply_add(centered[i], centered[i], squares);
    });
    const float rstd = 1 / sqrtf(team_sum(squares, team, 4 * kWarp) / p.x.columns.size + p.eps);
    Row::store(p.out, row, share,
               [&](int i) { return multiply_add(centered[i] * rstd, gamma[i], beta[i]); });
    if (share.first != 0 || !share.has(0)) return;
    if (p.mean) store_real(p.mean, row * p.mean.rows.strides[0], mean);
    if (p.rstd) store_real(p.rstd, row * p.rstd.rows.strides[0], rstd);
  }
};

// A block takes a part of the rows. Each thread keeps the sums of its own columns, in order.
template <int kVariant>
struct DenseLayerNormBackward {
  using Params = LayerNormParams;
  using Row = DenseRow<kDenseTypeOf<kVariant>, kBackwardRuns>;
  static constexpr int kThreads = kMostDenseThreads;
  static constexpr int kLeastBlocks = 1;

  static KERNVET_DEVICE void run(const Params& p) {
    const int team = block_threads();
    const RowShare<kBackwardRuns> share(team, p.x.columns.size);
    const Row gamma(p.gamma, 0, share);
    float d_gamma[Row::kCount] = {}, d_beta[Row::kCount] = {};
    for (int row = block_index(); row < p.x.rows.size; row += p.d_gamma_parts.rows.size) {
      const Row x(p.x, row, share), d_out(p.d_out, row, share);
      const float mean = load_real(p.mean, row * p.mean.rows.strides[0]),
                  rstd = load_real(p.rstd, row * p.rstd.rows.strides[0]);
      float n[Row::kCount], g[Row::kCount], gradients = 0, products = 0;
      each_of<Row::kCount>([&](int i) {
        n[i] = (x[i] - (share.has(i / kRun) ? mean : 0)) * rstd;
        g[i] = d_out[i] * gamma[i];
        d_gamma[i] = multiply_add(d_out[i], n[i], d_gamma[i]);
        d_beta[i] += d_out[i];
        gradients += g[i];
        products = multiply_add(g[i], n[i], products);
      });
      const float of_gradient = team_sum(gradients, team, 0) / p.x.columns.size,
                  of_product = team_sum(products, team, 4 * kWarp) / p.x.columns.size;
      if (!p.d_x) continue;
      Row::store(p.d_x, row, share,
                 [&](int i) { return multiply_add(-n[i], of_product, g[i] - of_gradient) * rstd; });
    }
    using Sums = DenseRow<DType::f32, kBackwardRuns>;
    Sums::store(p.d_gamma_parts, block_index(), share, [&](int i) { return d_gamma[i]; });
    Sums::store(p.d_beta_parts, block_index(), share, [&](int i) { return d_beta[i]; });
  }
};

void add_layernorm_dense(KernelTable& table) {
  add_variants<DenseLayerNormForward, kDenseTypes.size()>(table);
  add_variants<DenseLayerNormBackward, kDenseTypes.size()>(table);
}

}  // namespace kernvet::cuda::kernels
