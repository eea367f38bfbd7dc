#pragma once

#include "reference/spec/scaling.h"

namespace kernvet {

// Of FP8 operands. The leading axes of x and d_out count as rows.
struct LinearOptions {
  Block x_block, weight_block, d_out_block;
};

// Any of x, weight and d_out may be FP8, with its scale. Gradients are then those of the
// dequantized values.
struct LinearArgs {
  TensorView x;       // [...,K]
  TensorView weight;  // [N,K]
  TensorView bias;    // [N]; optional
  TensorView d_out;
  TensorView x_scale, weight_scale, d_out_scale;

  TensorView out;  // [...,N]
  TensorView d_x, d_weight, d_bias;

  LinearOptions options;
};

struct LinearProblem {
  Shape out_shape;
  Scaling x, weight, d_out;
};

LinearProblem validate(const LinearArgs& args,
                       Memory memory = Memory::host);  // throws InvalidInput

}  // namespace kernvet
