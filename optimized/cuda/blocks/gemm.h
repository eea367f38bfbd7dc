// The matrix product under linear, scaled_matmul and the layer.
#pragma once

#include "optimized/cuda/blocks/gemm_params.h"
#include "optimized/cuda/runtime/device.h"

namespace kernvet::cuda {

// Which code ran a product. `none`: it was empty or not asked for.
enum class GemmPath { none, own, cublaslt };

GemmPath gemm(GemmParams params, Queue queue);

// The three results of a linear map's backward pass. Each is optional.
struct LinearGradients {
  ScaledMatrix x, weight, d_out;  // [M,K], [N,K], [M,N]
  Matrix d_x, d_weight, d_bias;
  Matrix d_x_addend;
};

struct GradientPaths {
  GemmPath d_x = GemmPath::none, d_weight = GemmPath::none;
};

GradientPaths linear_gradients(const LinearGradients& views, Queue queue);

}  // namespace kernvet::cuda
