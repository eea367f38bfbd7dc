#include "optimized/cuda/kernels/gemm.cuh"

namespace kernvet::cuda::KERNVET_TARGET {

void add_gemm(KernelTable& table) { add_gemms<false>(table); }

}  // namespace kernvet::cuda::KERNVET_TARGET
