// The matrix product under linear, scaled_matmul, grouped_matmul and the layer. Loading converts
// and dequantizes, so the f32 arithmetic serves every type. gemm_plan.h says how it is cut up.
#pragma once

#include <atomic>
#include <vector>

#include "optimized/cpu/blocks/matrix_view.h"
#include "optimized/cpu/runtime/runtime.h"

namespace kernvet::cpu {

// c = alpha · a b + bias + addend
struct Gemm {
  MatrixView a;  // [M,K]
  MatrixView b;  // [K,N]
  MatrixView c;  // [M,N]
  double alpha = 1;
  MatrixView bias;    // [1,N]; optional
  MatrixView addend;  // [M,N]; optional, and may be c
};

void gemm(Gemm product, Workspace& workspace);

// Some rows of a product, summed over some of its depth.
struct GemmPart {
  Gemm product;
  Range rows, depth;
  // If set, a and b hold pairs of bf16 as their f32 elements, and a subnormal among them raises it.
  std::atomic<bool>* met_subnormal = nullptr;
};

// Parts of any sizes that write different elements, balanced over the threads together.
void gemm_parts(std::vector<GemmPart> parts, Workspace& workspace);

// The three products of a linear map's backward pass. Each output is optional.
struct LinearGradients {
  MatrixView x, weight, d_out;  // [M,K], [N,K], [M,N]
  MatrixView d_x, d_weight, d_bias;
  MatrixView d_x_addend;
};

void linear_gradients(const LinearGradients& views, Workspace& workspace);

}  // namespace kernvet::cpu
