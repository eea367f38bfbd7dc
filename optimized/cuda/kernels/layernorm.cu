// n = (x - mean) · rstd       out = n · gamma + beta       g = d_out · gamma
// d_x = (g - mean(g) - n · mean(g · n)) · rstd       d_gamma = Σ_rows d_out · n       d_beta =
// Σ_rows d_out After the first pass over a row, the others read it from the cache.
#include "optimized/cuda/blocks/layernorm_params.h"
#include "optimized/cuda/kernels/global_memory.cuh"

namespace kernvet::cuda::kernels {

struct LayerNorm {
  using Params = LayerNormParams;
  using Chunk = Values<kRun>;
  static constexpr int kThreads = kRowThreads;

  static KERNVET_DEVICE Chunk load_or_fill(const Matrix& weights, int column, float if_absent) {
    if (weights) return Chunk::load(weights, 0, column);
    Chunk filled;
#pragma unroll
    for (float& value : filled.at) value = if_absent;
    return filled;
  }

  // 0 past the row's end.
  static KERNVET_DEVICE Chunk load_centered(const Params& p, int row, int column, float mean) {
    Chunk x = Chunk::load(p.x, row, column);
#pragma unroll
    for (int i = 0; i < kRun; ++i) x.at[i] = column + i < p.x.columns.size ? x.at[i] - mean : 0;
    return x;
  }
};

struct LayerNormForward : LayerNorm {
  static KERNVET_DEVICE void run(const Params& p) {
    const int row = block_index() * (block_threads() / p.team) + thread_index() / p.team;
    const int width = row < p.x.rows.size ? p.x.columns.size : 0;
    const int first = (thread_index() & (p.team - 1)) * kRun, step = p.team * kRun;
    float total = 0, squares = 0;
    for (int column = first; column < width; column += step) {
      const Chunk x = Chunk::load(p.x, row, column);
#pragma unroll
      for (const float value : x.at) total += value;
    }
    const float mean = reduce(total, p.team, Sum()) / p.x.columns.size;
    for (int column = first; column < width; column += step) {
      const Chunk centered = load_centered(p, row, column, mean);
#pragma unroll
      for (const float value : centered.at) squares = multiply_add(value, value, squares);
    }
    const float rstd = 1 / sqrtf(reduce(squares, p.team, Sum()) / p.x.columns.size + p.eps);
    for (int column = first; column < width; column += step) {
      Chunk x = load_centered(p, row, column, mean);
      const Chunk gamma = load_or_fill(p.gamma, column, 1), beta = load_or_fill(p.beta, column, 0);
#pragma unroll
      for (int i = 0; i < kRun; ++i)
        x.at[i] = multiply_add(x.at[i] * rstd, gamma.at[i], beta.at[i]);
      x.store(p.out, row, column);
    }
    if (first != 0 || width == 0) return;
    if (p.mean) store_real(p.mean, p.mean.rows.offset(row), mean);
    if (p.rstd) store_real(p.rstd, p.rstd.rows.offset(row), rstd);
  }
};

// A block takes a slab of the columns through a part of the rows. Each thread keeps the sums of its
// own columns in shared memory, so the order of every sum is fixed.
struct LayerNormBackward : LayerNorm {
  static constexpr int kLeastBlocks = 2;
  static constexpr int kGamma = 0, kBeta = 1;

  struct RowMeans {
    float of_gradient, of_product;  // mean(g) and mean(g · n)
  };

  static KERNVET_DEVICE SharedAddress sum_address(int round, int which, int i) {
    return 4 * (kWarp + ((2 * round + which) * kRun + i) * block_threads() + thread_index());
  }

  static KERNVET_DEVICE RowMeans row_means(const Params& p, int row, float mean, float rstd) {
    float gradients = 0, products = 0;
    for (int column = thread_index() * kRun; column < p.x.columns.size;
         column += block_threads() * kRun) {
      const Chunk x = load_centered(p, row, column, mean),
                  d_out = Chunk::load(p.d_out, row, column);
      const Chunk gamma = load_or_fill(p.gamma, column, 1);
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        const float gradient = d_out.at[i] * gamma.at[i];
        gradients += gradient;
        products = multiply_add(gradient, x.at[i] * rstd, products);
      }
    }
    return {reduce(gradients, block_threads(), Sum()) / p.x.columns.size,
            reduce(products, block_threads(), Sum()) / p.x.columns.size};
  }

  static KERNVET_DEVICE void run(const Params& p) {
    const int parts = p.d_gamma_parts.rows.size, part = block_index() % parts;
    const int slab = block_index() / parts * Params::kSlab, step = block_threads() * kRun;
    const int first = slab + thread_index() * kRun,
              end = smaller(slab + Params::kSlab, p.x.columns.size);
    for (int column = first, round = 0; column < end; column += step, ++round) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        store_shared(sum_address(round, kGamma, i), 0.0F);
        store_shared(sum_address(round, kBeta, i), 0.0F);
      }
    }
    for (int row = part; row < p.x.rows.size; row += parts) {
      const float mean = load_real(p.mean, p.mean.rows.offset(row)),
                  rstd = load_real(p.rstd, p.rstd.rows.offset(row));
      const RowMeans means = row_means(p, row, mean, rstd);
      for (int column = first, round = 0; column < end; column += step, ++round) {
        Chunk x = load_centered(p, row, column, mean);
        const Chunk d_out = Chunk::load(p.d_out, row, column),
                    gamma = load_or_fill(p.gamma, column, 1);
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
          const float normed = x.at[i] * rstd;
          const SharedAddress of_gamma = sum_address(round, kGamma, i),
                              of_beta = sum_address(round, kBeta, i);
          store_shared(of_gamma, multiply_add(d_out.at[i], normed, load_shared<float>(of_gamma)));
          store_shared(of_beta, d_out.at[i] + load_shared<float>(of_beta));
          x.at[i] = multiply_add(-normed, means.of_product,
                                 d_out.at[i] * gamma.at[i] - means.of_gradient) *
                    rstd;
        }
        if (p.d_x) x.store(p.d_x, row, column);
      }
    }
    for (int column = first, round = 0; column < end; column += step, ++round) {
      Chunk of_gamma, of_beta;
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        of_gamma.at[i] = load_shared<float>(sum_address(round, kGamma, i));
        of_beta.at[i] = load_shared<float>(sum_address(round, kBeta, i));
      }
      of_gamma.store(p.d_gamma_parts, part, column);
      of_beta.store(p.d_beta_parts, part, column);
    }
  }
};

void add_layernorm(KernelTable& table) {
  add_kernel<LayerNormForward>(table);
  add_kernel<LayerNormBackward>(table);
}

}  // namespace kernvet::cuda::kernels
