// z = softcap · tanh(logits / softcap)
// loss = lse - (1 - ε) z[target] - ε mean(z) + z_loss lse²
// Each pass reads the logits once. In forward, each thread keeps an online softmax of its columns.
#include "optimized/cuda/blocks/cross_entropy_params.h"
#include "optimized/cuda/kernels/dense_rows.cuh"

namespace kernvet::cuda::kernels {

struct CrossEntropy {
  using Params = CrossEntropyParams;
  using Chunk = Values<kRun>;
  static constexpr int kThreads = kRowThreads;

  static KERNVET_DEVICE Index target_of(const Params& p, int row) {
    return load_integer(p.target, p.target.rows.offset(row));
  }
};

// A thread's part in the loss of its team's row.
struct RowLoss {
  int row, width;  // a row that is ignored, or does not exist, has no columns
  Index target;
  float largest = -kInfinity, sum = 0, total = 0, chosen = 0;

  explicit KERNVET_DEVICE RowLoss(const CrossEntropyParams& p)
      : row(block_index() * (block_threads() / p.team) + thread_index() / p.team) {
    target = row < p.logits.rows.size ? CrossEntropy::target_of(p, row) : p.ignore_index;
    width = target != p.ignore_index ? p.logits.columns.size : 0;
  }

  // Columns past the row's end are -inf.
  KERNVET_DEVICE void add_to_softmax(const float (&z)[kRun]) {
    float raised = largest;
    each_of<kRun>([&](int i) { raised = fmaxf(raised, z[i]); });
    const float base = raised == -kInfinity ? 0 : raised;  // every logit so far may be -inf
    sum *= exp_approx(largest - base);
    each_of<kRun>([&](int i) { sum += exp_approx(z[i] - base); });
    largest = raised;
  }

  KERNVET_DEVICE void write(const CrossEntropyParams& p) const {
    const float highest = reduce(largest, p.team, Max());
    const float lse = highest + logf(reduce(sum * exp_approx(largest - highest), p.team, Sum()));
    const float of_target = reduce(chosen, p.team, Sum());
    const float uniform =
        p.smoothing > 0 ? reduce(total, p.team, Sum()) / p.logits.columns.size : 0;
    if ((thread_index() & (p.team - 1)) != 0 || row >= p.logits.rows.size) return;
    const float loss =
        lse - (1 - p.smoothing) * of_target - p.smoothing * uniform + p.z_loss * lse * lse;
    store_real(p.losses, p.losses.rows.offset(row), width > 0 ? loss : 0);
    if (p.lse) store_real(p.lse, p.lse.rows.offset(row), width > 0 ? lse : 0);
  }
};

struct CrossEntropyForward : CrossEntropy {
  static KERNVET_DEVICE void run(const Params& p) {
    RowLoss loss(p);
    const int first = (thread_index() & (p.team - 1)) * kRun;
    for (int column = first; column < loss.width; column += p.team * kRun) {
      Chunk z = Chunk::load(p.logits, loss.row, column);
      each_of<kRun>([&](int i) {
        if (p.softcap > 0) z.at[i] = p.softcap * tanhf(z.at[i] / p.softcap);
        loss.total += z.at[i];
        if (column + i == loss.target) loss.chosen = z.at[i];
        if (column + i >= loss.width) z.at[i] = -kInfinity;
      });
      loss.add_to_softmax(z.at);
    }
    loss.write(p);
  }
};

template <int kVariant>
struct DenseCrossEntropyForward : CrossEntropy {
  static KERNVET_DEVICE void run(const Params& p) {
    RowLoss loss(p);
    RowShare<kForwardRuns> share(p.team, loss.width);
    // The host has not read the targets, so a bad one must not lead outside the row.
    if (share.first == 0 && loss.target >= 0 && loss.target < loss.width)
      loss.chosen = load_real(p.logits, loss.row * p.logits.rows.strides[0] + loss.target);
#pragma unroll 1
    for (; share.has(0); share.first += kForwardRuns * share.step) {
      const DenseRow<kDenseTypeOf<kVariant>, kForwardRuns> logits(p.logits, loss.row, share);
      each_of<kForwardRuns>([&](int run) {
        if (!share.has(run)) return;
        float z[kRun];
        each_of<kRun>([&](int i) { loss.total += z[i] = logits[run * kRun + i]; });
        loss.add_to_softmax(z);
      });
    }
    loss.write(p);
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

// The gradient of a kept row's loss in z.
struct RowSlope {
  float lse, of_p, weight, of_others, of_target;

  // The row's place in lse and in d_out is given by its offset in each.
  KERNVET_DEVICE RowSlope(const CrossEntropyParams& p, Index in_lse, Index in_d_out)
      : lse(load_real(p.lse, in_lse)),
        of_p(multiply_add(2 * p.z_loss, lse, 1)),
        weight(load_real(p.d_out, p.is_reduced ? 0 : in_d_out) /
               (p.is_mean ? load_global<float>(p.divisor) : 1)),
        of_others(p.smoothing_of_each),
        of_target(p.smoothing_of_each + (1 - p.smoothing)) {}

  KERNVET_DEVICE float operator()(float z, bool is_target) const {
    return multiply_add(exp_approx(z - lse), of_p, is_target ? -of_target : -of_others) * weight;
  }
};

struct CrossEntropyBackward : CrossEntropy {
  static KERNVET_DEVICE void run(const Params& p) {
    const int runs = (p.logits.columns.size + kRun - 1) / kRun;
    if (grid_thread_index() >= Index{p.logits.rows.size} * runs) return;
    const auto row = static_cast<int>(grid_thread_index() / runs),
               column = static_cast<int>(grid_thread_index() % runs) * kRun;
    const Index target = target_of(p, row);
    Chunk slopes{};
    if (target != p.ignore_index) {
      const RowSlope slope(p, p.lse.rows.offset(row), p.d_out.rows.offset(row));
      slopes = Chunk::load(p.logits, row, column);
      each_of<kRun>([&](int i) {
        const float capped = p.softcap > 0 ? tanhf(slopes.at[i] / p.softcap) : 0;
        const float z = p.softcap > 0 ? p.softcap * capped : slopes.at[i];
        slopes.at[i] = slope(z, column + i == target) * multiply_add(-capped, capped, 1);
      });
    }
    slopes.store(p.d_logits, row, column);
  }
};

template <int kVariant>
struct DenseCrossEntropyBackward : CrossEntropy {
  using Piece = DenseRow<kDenseTypeOf<kVariant>, kForwardRuns>;

  static KERNVET_DEVICE void run(const Params& p) {
    const OwnPiece own(p.logits, p.pieces);
    if (!own.exists()) return;
    const Index target = load_integer(p.target, own.row * p.target.rows.strides[0]);
    if (target == p.ignore_index)
      return Piece::store(p.d_logits, own.row, own.share, [](int) { return 0.0F; });
    const auto logits = own.load<Piece>(p.logits);
    const RowSlope slope(p, own.row * p.lse.rows.strides[0], own.row * p.d_out.rows.strides[0]);
    Piece::store(p.d_logits, own.row, own.share, [&](int i) {
      return slope(logits[i],
                   opaque(static_cast<int>(target) - own.share.column(i / kRun)) == i % kRun);
    });
  }
};

void add_cross_entropy(KernelTable& table) {
  add_kernel<CrossEntropyForward>(table);
  add_kernel<CrossEntropyTotal>(table);
  add_kernel<CrossEntropyBackward>(table);
  add_variants<DenseCrossEntropyForward, kDenseTypes.size()>(table);
  add_variants<DenseCrossEntropyBackward, kDenseTypes.size()>(table);
}

}  // namespace kernvet::cuda::kernels
