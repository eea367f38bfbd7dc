#pragma once

#include "reference/spec/tensor.h"

namespace kernvet {

// All of one shape. `gate` and `up` are often the two halves of one buffer.
struct SwiGluArgs {
  TensorView gate, up;
  TensorView d_out;

  TensorView out;
  TensorView d_gate, d_up;
};

void validate(const SwiGluArgs& args);  // throws InvalidInput

}  // namespace kernvet
