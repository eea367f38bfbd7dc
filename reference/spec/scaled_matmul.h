#pragma once

#include "reference/spec/scaling.h"

namespace kernvet {

struct ScaledMatmulOptions {
  Block a_block, b_block;
  double alpha = 1;
};

struct ScaledMatmulArgs {
  TensorView a;                 // [M,K] FP8 codes, or [M,K/2] of e2m1
  TensorView b;                 // [N,K] FP8 codes, or [N,K/2] of e2m1
  TensorView a_scale, b_scale;  // shaped as by quantize

  TensorView out;  // [M,N]

  ScaledMatmulOptions options;

  TensorView a_global_scale, b_global_scale;  // one f32 each, that multiplies the scales; optional
};

struct ScaledMatmulProblem {
  Shape out_shape;
  Scaling a, b;
  Index depth = 0;  // K
};

ScaledMatmulProblem validate(const ScaledMatmulArgs& args,
                             Memory memory = Memory::host);  // throws InvalidInput

}  // namespace kernvet
