#pragma once

#include "reference/spec/scaling.h"

namespace kernvet {

struct ScaledMatmulOptions {
  Block a_block, b_block;
  double alpha = 1;
};

struct ScaledMatmulArgs {
  TensorView a;                 // [M,K] FP8 codes
  TensorView b;                 // [N,K] FP8 codes
  TensorView a_scale, b_scale;  // shaped as by quantize

  TensorView out;  // [M,N]

  ScaledMatmulOptions options;
};

struct ScaledMatmulProblem {
  Shape out_shape;
  Scaling a, b;
};

ScaledMatmulProblem validate(const ScaledMatmulArgs& args,
                             Memory memory = Memory::host);  // throws InvalidInput

}  // namespace kernvet
