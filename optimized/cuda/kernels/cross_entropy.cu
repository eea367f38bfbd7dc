// z = softcap · tanh(logits / softcap)      loss = lse - (1 - ε) z[target] - ε mean(z) + z_loss
// lse² Each pass reads the logits once. In forward, each thread keeps a softmax of its own columns
// online.
#include "optimized/cuda/blocks/cross_entropy_params.h"
#include "optimized/cuda/kernels/global_memory.cuh"

namespace kernvet::cuda::kernels {

struct CrossEntropy {
  using Params = CrossEntropyParams;
  using Chunk = Values<kRun>;
  static constexpr int kThreads = kRowThreads;

  static KERNVET_DEVICE Index target_of(const Params& p, int row) {
    return load_integer(p.target, p.target.rows.offset(row));
  }
};

struct CrossEntropyForward : CrossEntropy {
  static KERNVET_DEVICE void run(const Params& p) {
    const int row = block_index() * (block_threads() / p.team) + thread_index() / p.team;
    const bool exists = row < p.logits.rows.size;
    const Index target = exists ? target_of(p, row) : p.ignore_index;
    const int width = target != p.ignore_index ? p.logits.columns.size : 0;
    const int first = (thread_index() & (p.team - 1)) * kRun;
    float largest = -kInfinity, sum = 0, total = 0, chosen = 0;
    for (int column = first; column < width; column += p.team * kRun) {
      Chunk z = Chunk::load(p.logits, row, column);
      float raised = largest;
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        if (p.softcap > 0) z.at[i] = p.softcap * tanhf(z.at[i] / p.softcap);
        total += z.at[i];
        if (column + i == target) chosen = z.at[i];
        if (column + i >= width) z.at[i] = -kInfinity;
        raised = fmaxf(raised, z.at[i]);
      }
      const float base = raised == -kInfinity ? 0 : raised;  // every logit so far may be -inf
      sum *= exp_approx(largest - base);
#pragma unroll
      for (const float value : z.at) sum += exp_approx(value - base);
      largest = raised;
    }
    const float highest = reduce(largest, p.team, Max());
    const float lse = highest + logf(reduce(sum * exp_approx(largest - highest), p.team, Sum()));
    chosen = reduce(chosen, p.team, Sum());
    const float uniform =
        p.smoothing > 0 ? reduce(total, p.team, Sum()) / p.logits.columns.size : 0;
    if (first != 0 || !exists) return;
    const float loss =
        lse - (1 - p.smoothing) * chosen - p.smoothing * uniform + p.z_loss * lse * lse;
    store_real(p.losses, p.losses.rows.offset(row), width > 0 ? loss : 0);
    if (p.lse) store_real(p.lse, p.lse.rows.offset(row), width > 0 ? lse : 0);
  }
};

// One block sums the losses in a fixed order, or only counts the rows that are kept.
struct CrossEntropyTotal : CrossEntropy {
  static KERNVET_DEVICE void run(const Params& p) {
    float sum = 0, kept = 0;
    for (int row = thread_index(); row < p.logits.rows.size; row += kThreads) {
      if (p.total) sum += load_real(p.losses, row);
      kept += target_of(p, row) != p.ignore_index ? 1.0F : 0.0F;
    }
    sum = reduce(sum, kThreads, Sum());
    const float divisor = p.is_mean ? fmaxf(reduce(kept, kThreads, Sum()), 1) : 1;
    if (thread_index() != 0) return;
    p.total ? store_real(p.total, 0, sum / divisor) : store_global(p.divisor, divisor);
  }
};

struct CrossEntropyBackward : CrossEntropy {
  static KERNVET_DEVICE void run(const Params& p) {
    const int width = p.logits.columns.size, runs = (width + kRun - 1) / kRun;
    if (grid_thread_index() >= Index{p.logits.rows.size} * runs) return;
    const auto row = static_cast<int>(grid_thread_index() / runs),
               column = static_cast<int>(grid_thread_index() % runs) * kRun;
    const Index target = target_of(p, row);
    Chunk slopes{};
    if (target != p.ignore_index) {
      const float lse = load_real(p.lse, p.lse.rows.offset(row)),
                  of_p = multiply_add(2 * p.z_loss, lse, 1);
      const float weight = load_real(p.d_out, p.is_reduced ? 0 : p.d_out.rows.offset(row)) /
                           (p.is_mean ? load_global<float>(p.divisor) : 1);
      slopes = Chunk::load(p.logits, row, column);
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        const float capped = p.softcap > 0 ? tanhf(slopes.at[i] / p.softcap) : 0;
        const float z = p.softcap > 0 ? p.softcap * capped : slopes.at[i];
        const float wanted = p.smoothing / width + (column + i == target ? 1 - p.smoothing : 0);
        slopes.at[i] = multiply_add(exp_approx(z - lse), of_p, -wanted) * weight *
                       multiply_add(-capped, capped, 1);
      }
    }
    slopes.store(p.d_logits, row, column);
  }
};

void add_cross_entropy(KernelTable& table) {
  add_kernel<CrossEntropyForward>(table);
  add_kernel<CrossEntropyTotal>(table);
  add_kernel<CrossEntropyBackward>(table);
}

}  // namespace kernvet::cuda::kernels
