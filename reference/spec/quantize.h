#pragma once

#include "reference/spec/scaling.h"

namespace kernvet {

// pow2 and e8m0 both round the scale up to a power of two, so nothing saturates. mx is OCP's
// rule, which rounds down. nvfp4 gives E4M3 scales, and a global scale that multiplies them.
enum class ScaleRule { amax, pow2, e8m0, mx, nvfp4 };

struct QuantizeOptions {
  DType format = DType::e4m3;
  Block block;
  bool saturate = true;
  ScaleRule scale_rule = ScaleRule::amax;
  Index margin = 0;  // with amax_history only

  // `block`, or else where that is the default, [1,32] for mx and [1,16] for nvfp4.
  Block block_in_use() const;
};

struct QuantizeArgs {
  TensorView x;             // [R,C]
  TensorView given_scale;   // as scale; used and returned unchanged; optional
  TensorView amax_history;  // its maximum · 2^margin stands for every block's amax; optional

  TensorView codes;  // [R,C] of type `format`; e2m1: [R,C/2]
  TensorView scale;  // f32 [⌈R/r⌉,⌈C/c⌉]

  QuantizeOptions options;

  TensorView
      global_scale;  // one f32, with nvfp4. There, amax_history stands for the tensor's amax.
};

struct QuantizeProblem {
  Block block;  // resolved
  Shape scale_shape;
  TensorView given_scale, scale;  // with two axes
  Shape codes_shape;
};

QuantizeProblem validate(const QuantizeArgs& args,
                         Memory memory = Memory::host);  // throws InvalidInput

}  // namespace kernvet
