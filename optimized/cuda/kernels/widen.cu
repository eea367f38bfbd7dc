// Brings FP4 operands to a form that the GEMM takes: E4M3 codes, and one level of scales.
#include "optimized/cuda/blocks/row_params.h"
#include "optimized/cuda/kernels/global_memory.cuh"

namespace kernvet::cuda::kernels {

struct Widen {
  using Params = WidenParams;
  static constexpr int kThreads = kRowThreads;

  static KERNVET_DEVICE void run(const Params& p) {
    const Index index = grid_thread_index(), row = index / p.columns;
    if (row >= p.rows) return;
    const Index offset = p.from.offset(row, index - row * p.columns);
    if (p.global_scale != nullptr)
      return store_global(p.to + 4 * index,
                          load_real(p.from, offset) * load_global<float>(p.global_scale));
    const Word pair = load_byte(p.from, offset);
    store_global(p.to + 2 * index,
                 static_cast<std::uint16_t>(fp4_as_e4m3(pair) | fp4_as_e4m3(pair >> 4) << 8));
  }
};

void add_widen(KernelTable& table) { add_kernel<Widen>(table); }

}  // namespace kernvet::cuda::kernels
