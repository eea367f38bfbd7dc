// By cuBLASLt where it takes the product, and otherwise by our own GEMM; the result says which.
#pragma once

#include "optimized/cuda/blocks/gemm.h"
#include "reference/spec/linear.h"

namespace kernvet::cuda {

GemmPath linear_forward(const LinearArgs& args, Queue queue);
GradientPaths linear_backward(const LinearArgs& args, Queue queue);

}  // namespace kernvet::cuda
