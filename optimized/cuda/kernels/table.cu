#include "optimized/cuda/kernels/table.h"

#include "lists/cuda_files.h"
#include "lists/hopper_files.h"
#include "optimized/cuda/kernels/primitives.cuh"

namespace kernvet::cuda::KERNVET_TARGET {

// Each file NAME.cu of this folder defines add_NAME.
#define KERNVET_DECLARE(name) void add_##name(KernelTable& table);
KERNVET_EACH_CUDA_FILE(KERNVET_DECLARE)
KERNVET_EACH_HOPPER_FILE(KERNVET_DECLARE)

KernelTable all_kernels() {
  KernelTable table;
#define KERNVET_ADD(name) add_##name(table);
  KERNVET_EACH_CUDA_FILE(KERNVET_ADD)
#ifdef __CUDACC__
  KERNVET_EACH_HOPPER_FILE(KERNVET_ADD)
#endif
  return table;
}

}  // namespace kernvet::cuda::KERNVET_TARGET
