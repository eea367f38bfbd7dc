#include "optimized/cuda/kernels/own_run.cuh"

namespace kernvet::cuda::kernels {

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
  add_kernel<Add>(table);
  add_kernel<SumColumns>(table);
}

}  // namespace kernvet::cuda::kernels
