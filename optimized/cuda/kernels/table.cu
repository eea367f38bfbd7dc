#include "optimized/cuda/kernels/table.h"

#include "optimized/cuda/kernels/primitives.cuh"

namespace kernvet::cuda::KERNVET_TARGET {

void add_attention_forward(KernelTable& table);
void add_attention_backward(KernelTable& table);
void add_attention_passes(KernelTable& table);
void add_gemm(KernelTable& table);
void add_gemm_fp8(KernelTable& table);
void add_elementwise(KernelTable& table);
void add_rmsnorm(KernelTable& table);
void add_rope(KernelTable& table);
void add_quantize(KernelTable& table);
void add_probe(KernelTable& table);

KernelTable all_kernels() {
  KernelTable table;
  for (const auto add :
       {add_attention_forward, add_attention_backward, add_attention_passes, add_gemm, add_gemm_fp8,
        add_elementwise, add_rmsnorm, add_rope, add_quantize, add_probe}) {
    add(table);
  }
  return table;
}

}  // namespace kernvet::cuda::KERNVET_TARGET
