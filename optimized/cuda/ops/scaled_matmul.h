// On FP8 tensor cores from sm_89, which makes its precision `fp8_sums`. FNUZ codes, and all codes
// on sm_80, go through bf16; scale blocks along K that are no multiple of 32, through f32.
#pragma once

#include "optimized/cuda/blocks/gemm.h"
#include "reference/spec/scaled_matmul.h"

namespace kernvet::cuda {

GemmPath scaled_matmul(const ScaledMatmulArgs& args, Queue queue);

}  // namespace kernvet::cuda
