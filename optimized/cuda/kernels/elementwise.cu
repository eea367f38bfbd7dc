#include "optimized/cuda/blocks/row_params.h"
#include "optimized/cuda/kernels/global_memory.cuh"

namespace kernvet::cuda::KERNVET_TARGET {

using Row = Values<kRun>;

// This thread's run of a matrix.
struct OwnRun {
  int row, column;
  bool exists;

  explicit KERNVET_DEVICE OwnRun(const Matrix& matrix) {
    const int runs = (matrix.columns.size + kRun - 1) / kRun;
    const Index index = grid_thread_index(), whole_rows = index / runs;
    row = static_cast<int>(whole_rows);
    column = static_cast<int>(index - whole_rows * runs) * kRun;
    exists = whole_rows < matrix.rows.size;
  }
  KERNVET_DEVICE Row load(const Matrix& from) const { return Row::load(from, row, column); }
  KERNVET_DEVICE void store(const Row& values, const Matrix& to) const {
    if (to) values.store(to, row, column);
  }
};

struct Add {
  using Params = AddParams;
  static constexpr int kThreads = kRowThreads;

  static KERNVET_DEVICE void run(const Params& p) {
    const OwnRun own(p.to);
    if (!own.exists) return;
    Row sum = own.load(p.from);
    if (p.addend) {
      const Row addend = own.load(p.addend);
#pragma unroll
      for (int i = 0; i < kRun; ++i) sum.at[i] += addend.at[i];
    }
    own.store(sum, p.to);
  }
};

// out = silu · up       d_up = d_out · silu       d_gate = d_out · up · (s + silu · (1 - s))
// where s = sigmoid(gate) and silu = gate · s.
template <bool kBackward>
struct SwiGlu {
  using Params = SwiGluParams;
  static constexpr int kThreads = kRowThreads;

  static KERNVET_DEVICE void run(const Params& p) {
    const OwnRun own(p.gate);
    if (!own.exists) return;
    const Row gate = own.load(p.gate), up = own.load(p.up),
              d_out = kBackward ? own.load(p.d_out) : Row{};
    Row first, d_gate;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      // From exp(-|gate|), which cannot overflow; neither s nor 1 - s comes from a subtraction.
      const float e = exp_approx(-fabsf(gate.at[i])), high = 1 / (1 + e), low = e * high;
      const float s = gate.at[i] < 0 ? low : high, rest = gate.at[i] < 0 ? high : low;
      const float silu = gate.at[i] * s;
      first.at[i] = silu * (kBackward ? d_out.at[i] : up.at[i]);
      d_gate.at[i] = d_out.at[i] * up.at[i] * multiply_add(silu, rest, s);
    }
    own.store(first, kBackward ? p.d_up : p.out);
    if (kBackward) own.store(d_gate, p.d_gate);
  }
};

// A block takes 32 columns of a part of the rows, and its warps every eighth row each.
struct SumColumns {
  using Params = ColumnSumParams;
  static constexpr int kThreads = kRowThreads, kWarps = kThreads / kWarp;

  static KERNVET_DEVICE void run(const Params& p) {
    const int parts = p.to.rows.size, part = block_index() % parts;
    const int column = block_index() / parts * kWarp + lane_index();
    const int rows = p.from.matrix.rows.size, each = (rows + parts - 1) / parts;
    const bool exists = column < p.to.columns.size;
    float total = 0;
    for (int row = part * each + warp_index(); exists && row < smaller(rows, (part + 1) * each);
         row += kWarps)
      total += load_dequantized(p.from, row, column);
    store_shared(4 * thread_index(), total);
    sync_block();
    if (!exists || warp_index() > 0) return;
    for (int warp = 1; warp < kWarps; ++warp)
      total += load_shared<float>(4 * (warp * kWarp + lane_index()));
    store_real(p.to, p.to.offset(part, column), total);
  }
};

void add_elementwise(KernelTable& table) {
  add_kernel<Add>(table, "add");
  add_kernel<SwiGlu<false>>(table, "swiglu_forward");
  add_kernel<SwiGlu<true>>(table, "swiglu_backward");
  add_kernel<SumColumns>(table, "sum_columns");
}

}  // namespace kernvet::cuda::KERNVET_TARGET
