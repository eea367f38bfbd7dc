#pragma once

#include "reference/spec/scaling.h"

namespace kernvet {

// pow2 and e8m0 both round the scale up to a power of two, so nothing saturates. With blocks of
// [1,32], e8m0 is MXFP8 under that rule, not under OCP's, which rounds down.
enum class ScaleRule { amax, pow2, e8m0 };

struct QuantizeOptions {
  DType format = DType::e4m3;
  Block block;
  bool saturate = true;
  ScaleRule scale_rule = ScaleRule::amax;
  Index margin = 0;  // with amax_history only
};

struct QuantizeArgs {
  TensorView x;             // [R,C]
  TensorView given_scale;   // as scale; used and returned unchanged; optional
  TensorView amax_history;  // its maximum · 2^margin stands for every block's amax; optional

  TensorView codes;  // [R,C] of type `format`
  TensorView scale;  // f32 [⌈R/r⌉,⌈C/c⌉]

  QuantizeOptions options;
};

struct QuantizeProblem {
  Block block;  // resolved
  Shape scale_shape;
  TensorView given_scale, scale;  // with two axes
};

QuantizeProblem validate(const QuantizeArgs& args,
                         Memory memory = Memory::host);  // throws InvalidInput

}  // namespace kernvet
