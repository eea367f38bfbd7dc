// rstd = 1/√(mean x² + eps)       n = x · rstd       out = n · w, where w = gamma + gamma_offset
// d_x = (d_out · w - n · mean(d_out · w · n)) · rstd       d_gamma = Σ_rows d_out · n
// With a residual, x + residual takes the place of x.
// Each row is read twice, the second time from the cache.
#include "optimized/cuda/blocks/row_params.h"
#include "optimized/cuda/kernels/global_memory.cuh"

namespace kernvet::cuda::kernels {

using Row = Values<kRun>;

struct RmsNorm {
  using Params = RmsNormParams;
  static constexpr int kThreads = kRowThreads;

  static KERNVET_DEVICE Row load_weight(const Params& p, int column) {
    Row weight = Row::load(p.gamma, 0, column);
#pragma unroll
    for (float& value : weight.at) value += p.gamma_offset;
    return weight;
  }

  static KERNVET_DEVICE void add(const Matrix& from, int row, int column, Row& sum) {
    const Row term = Row::load(from, row, column);
#pragma unroll
    for (int i = 0; i < kRun; ++i) sum.at[i] += term.at[i];
  }

  template <bool kResidual>
  static KERNVET_DEVICE Row load_input(const Params& p, int row, int column) {
    Row x = Row::load(p.x, row, column);
    if (kResidual) add(p.residual, row, column, x);
    return x;
  }
};

template <int kVariant>
struct RmsNormForward : RmsNorm {
  static constexpr bool kResidual = kVariant == 1;
  static KERNVET_DEVICE void run(const Params& p) {
    const int row = block_index() * (block_threads() / p.team) + thread_index() / p.team;
    const int width = row < p.x.rows.size ? p.x.columns.size : 0;
    const int first = (thread_index() & (p.team - 1)) * kRun, step = p.team * kRun;
    float squares = 0;
    for (int column = first; column < width; column += step) {
      const Row x = load_input<kResidual>(p, row, column);
#pragma unroll
      for (const float value : x.at) squares = multiply_add(value, value, squares);
    }
    const float rstd = 1 / sqrtf(reduce(squares, p.team, Sum()) / p.x.columns.size + p.eps);
    for (int column = first; column < width; column += step) {
      Row x = load_input<kResidual>(p, row, column);
      if (kResidual && p.residual_out) x.store(p.residual_out, row, column);
      const Row weight = load_weight(p, column);
#pragma unroll
      for (int i = 0; i < kRun; ++i) x.at[i] = x.at[i] * rstd * weight.at[i];
      x.store(p.out, row, column);
    }
    if (p.rstd && first == 0 && width > 0) store_real(p.rstd, p.rstd.rows.offset(row), rstd);
  }
};

// A block takes a slab of the columns through a part of the rows. Each thread keeps the d_gamma of
// its own columns in shared memory, so the order of every sum is fixed.
template <int kVariant>
struct RmsNormBackward : RmsNorm {
  static constexpr bool kResidual = kVariant == 1;
  static constexpr int kLeastBlocks = kResidual ? 2 : 3;

  static KERNVET_DEVICE SharedAddress sum_address(int round, int i) {
    return 4 * (kWarp + (round * kRun + i) * block_threads() + thread_index());
  }

  static KERNVET_DEVICE float projection(const Params& p, int row, float rstd) {
    float total = 0;
    for (int column = thread_index() * kRun; column < p.x.columns.size;
         column += block_threads() * kRun) {
      const Row x = load_input<kResidual>(p, row, column), d_out = Row::load(p.d_out, row, column);
      const Row weight = load_weight(p, column);
#pragma unroll
      for (int i = 0; i < kRun; ++i)
        total = multiply_add(d_out.at[i] * weight.at[i], x.at[i] * rstd, total);
    }
    return reduce(total, block_threads(), Sum()) / p.x.columns.size;
  }

  static KERNVET_DEVICE void run(const Params& p) {
    const int parts = p.d_gamma_parts.rows.size, part = block_index() % parts;
    const int slab = block_index() / parts * Params::kSlab, step = block_threads() * kRun;
    const int first = slab + thread_index() * kRun,
              end = smaller(slab + Params::kSlab, p.x.columns.size);
    for (int column = first, round = 0; column < end; column += step, ++round) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) store_shared(sum_address(round, i), 0.0F);
    }
    for (int row = part; row < p.x.rows.size; row += parts) {
      const float rstd = load_real(p.rstd, p.rstd.rows.offset(row)),
                  mean = projection(p, row, rstd);
      for (int column = first, round = 0; column < end; column += step, ++round) {
        Row x = load_input<kResidual>(p, row, column);
        const Row d_out = Row::load(p.d_out, row, column), weight = load_weight(p, column);
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
          const float normed = x.at[i] * rstd;
          const SharedAddress sum = sum_address(round, i);
          store_shared(sum, multiply_add(d_out.at[i], normed, load_shared<float>(sum)));
          x.at[i] = multiply_add(-normed, mean, d_out.at[i] * weight.at[i]) * rstd;
        }
        if (kResidual && p.d_residual_out) add(p.d_residual_out, row, column, x);
        if (p.d_x) x.store(p.d_x, row, column);
        if (kResidual && p.d_residual) x.store(p.d_residual, row, column);
      }
    }
    for (int column = first, round = 0; column < end; column += step, ++round) {
      Row sums;
#pragma unroll
      for (int i = 0; i < kRun; ++i) sums.at[i] = load_shared<float>(sum_address(round, i));
      sums.store(p.d_gamma_parts, part, column);
    }
  }
};

void add_rmsnorm(KernelTable& table) {
  add_kernel<RmsNormForward<0>>(table);
  add_kernel<RmsNormForward<1>>(table);
  add_kernel<RmsNormBackward<0>>(table);
  add_kernel<RmsNormBackward<1>>(table);
}

}  // namespace kernvet::cuda::kernels
