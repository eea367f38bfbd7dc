#pragma once

#include "reference/spec/tensor.h"

namespace kernvet {

struct RmsNormOptions {
  double eps = 1e-6;
  double gamma_offset = 0;  // Gemma uses 1
};

struct RmsNormArgs {
  TensorView x;      // [...,E]
  TensorView gamma;  // [E]
  TensorView d_out;

  TensorView out;
  TensorView rstd;  // [...]; backward reads it
  TensorView d_x, d_gamma;

  RmsNormOptions options;

  // Optional, and shaped as x. The sum x + residual is normalized, and goes to residual_out.
  // Backward forms it again, so residual_out must not have overwritten either term.
  TensorView residual, d_residual_out;
  TensorView residual_out, d_residual;
};

void validate(const RmsNormArgs& args);  // throws InvalidInput

}  // namespace kernvet
