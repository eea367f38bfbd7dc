// Each of Hopper's instructions that our kernel uses, on the inputs of blocks/hopper_probe.h.
#include "optimized/cuda/blocks/hopper_probe.h"
#include "optimized/cuda/kernels/hopper/tiles.cuh"

namespace kernvet::cuda::kernels {

template <int kVariant>
struct HopperProbeKernel {
  static constexpr DType kType = kVariant == 0 ? DType::f16 : DType::bf16;
  static constexpr int kRows = HopperProbe::kTileRows, kColumns = HopperProbe::kTileColumns;

  using Params = HopperProbeParams;
  using Tile = PanelTile<kType, kRows, kColumns>;
  static constexpr int kThreads = kWarpgroupThreads;

  // Whether the phase of this parity has ended.
  static KERNVET_DEVICE Word test(Mbarrier mbarrier, int parity) {
    Word ended;
    asm volatile(
        "{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, "
        "p; }"
        : "=r"(ended)
        : "r"(in_shared_space(mbarrier.address)), "r"(parity)
        : "memory");
    return ended;
  }

  static KERNVET_DEVICE void run(const Params& p) {
    HopperProbe::Results& results = p.probe->results[kVariant];
    const int thread = thread_index();
    const Tile tile{0};
    const Mbarrier full{Tile::kBytes}, counted{Tile::kBytes + 8};
    if (thread == 0) {
      full.initialize(1);
      counted.initialize(2);
      for (int step = 0; step < HopperProbe::kArrivals; ++step) {
        results.phases[step] = test(counted, 0) | test(counted, 1) << 1;
        counted.arrive();
      }
      publish_shared();
      tile.fill(p.map, HopperProbe::kFirstRow, 0, 0, full);
    }
    sync_block();
    full.wait(0);
    for (int i = thread; i < Tile::kBytes / 4; i += kThreads)
      results.copied[i] = load_shared<Word>(4 * i);

    WarpSums<kType, kRows> squares;
    WarpSums<kType, kColumns> products;
    RoundedSums<kType, kRows> rounded;
    start_setting(squares, tile, 0, tile);
    finish<0>(squares);
    rounded.take(squares);
    start_adding(products, rounded, tile);
    finish<0>(products);
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i)
      results.from_shared[thread * (kRows / 2) + i] = bits_of(squares.sums[0][i / 4][i % 4]);
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i)
      results.from_registers[thread * (kColumns / 2) + i] = bits_of(products.sums[0][i / 4][i % 4]);
  }
};

void add_hopper_probe(KernelTable& table) {
  add_kernel<HopperProbeKernel<0>>(table);
  add_kernel<HopperProbeKernel<1>>(table);
}

}  // namespace kernvet::cuda::kernels
