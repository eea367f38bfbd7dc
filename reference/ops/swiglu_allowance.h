#pragma once

#include "reference/bounds/rounding_model.h"

namespace kernvet::reference {

// The quantities of swiglu.cpp's equations.
struct SwiGluSteps {
  Matrix gate, up;
  Matrix sigmoid;
  Matrix complement;  // 1 - sigmoid, without the cancellation
  Matrix silu;
  Matrix d_out, slope;
};

Error silu_product_error(const SwiGluSteps& s, const Matrix& factor, const Precision& precision);
Error d_gate_error(const SwiGluSteps& s, const Precision& precision);

}  // namespace kernvet::reference
