#include "optimized/cuda/kernels/gemm.cuh"

namespace kernvet::cuda::kernels {

// Adds the splits' sums in order. A thread has four neighbours.
struct GemmCombine {
  using Params = GemmParams;
  static constexpr int kThreads = GemmTile::kThreads;

  static KERNVET_DEVICE void run(const Params& p) {
    const int rows = p.c.rows.size, runs = (p.c.columns.size + 3) / 4;
    const auto index = static_cast<int>(grid_thread_index());
    const int row = index / runs, column = index % runs * 4;
    if (row >= rows) return;
    Values<4> total{};
    for (int split = 0; split < p.splits; ++split) {
      const auto part = Values<4>::load(p.partial_sums, split * rows + row, column);
#pragma unroll
      for (int i = 0; i < 4; ++i) total.at[i] += part.at[i];
    }
    GemmResult(p).write(total, row, column, 0);
  }
};

void add_gemm(KernelTable& table) {
  add_gemms<false>(table);
  add_kernel<GemmCombine>(table);
}

}  // namespace kernvet::cuda::kernels
