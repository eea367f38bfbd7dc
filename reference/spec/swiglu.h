#pragma once

#include "reference/spec/activation.h"
#include "reference/spec/tensor.h"

namespace kernvet {

// out = activation(min(gate, limit)) · (clamp(up, ±limit) + up_offset)
struct SwiGluOptions {
  Activation activation = Activation::silu;
  double alpha = 1;  // of silu alone: g · sigmoid(alpha · g)
  double limit = 0;  // 0: none
  double up_offset = 0;
};

// All of one shape. `gate` and `up` are often the two halves of one buffer.
struct SwiGluArgs {
  TensorView gate, up;
  TensorView d_out;

  TensorView out;
  TensorView d_gate, d_up;

  SwiGluOptions options;
};

void validate(const SwiGluArgs& args);  // throws InvalidInput

}  // namespace kernvet
