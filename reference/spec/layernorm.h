#pragma once

#include "reference/spec/tensor.h"

namespace kernvet {

struct LayerNormOptions {
  double eps = 1e-5;  // under the root
};

struct LayerNormArgs {
  TensorView x;            // [...,E]
  TensorView gamma, beta;  // [E]; each is optional
  TensorView d_out;

  TensorView out;
  TensorView mean, rstd;  // [...]; backward reads them
  TensorView d_x, d_gamma, d_beta;

  LayerNormOptions options;
};

void validate(const LayerNormArgs& args);  // throws InvalidInput

}  // namespace kernvet
