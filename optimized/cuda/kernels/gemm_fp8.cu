// Apart, because these are built only for sm_89 and later.
#include "optimized/cuda/kernels/gemm.cuh"
#include "optimized/cuda/kernels/probe.cuh"

namespace kernvet::cuda::kernels {

struct Fp8Probe {
  using Params = ProbeParams;
  static constexpr int kThreads = kWarp;

  static KERNVET_DEVICE void run(const Params& p) {
    probe_mma<DType::e4m3, DType::e5m2>(*p.probe, Probe::mma_fp8);
  }
};

void add_gemm_fp8(KernelTable& table) {
  add_gemms<true>(table);
  add_kernel<Fp8Probe>(table);
}

}  // namespace kernvet::cuda::kernels
