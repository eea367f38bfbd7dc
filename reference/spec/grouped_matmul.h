#pragma once

#include "reference/spec/linear.h"

namespace kernvet {

// A linear map for each group of rows, as in a mixture of experts. FP8 operands are as in linear.
// The blocks of x and d_out run across groups, and each group's weight has its own.
struct GroupedMatmulArgs {
  TensorView x;        // [T,K]
  TensorView weight;   // [G,N,K]
  TensorView offsets;  // [G+1], integers from 0 to T that never decrease
  TensorView d_out;
  TensorView x_scale, weight_scale, d_out_scale;  // weight_scale has a leading G

  TensorView out;  // [T,N]
  TensorView d_x, d_weight;

  LinearOptions options;
};

struct GroupedMatmulProblem {
  Shape out_shape;
  Scaling x, d_out;
  TensorView weight_scales;  // [G, blocks of N, blocks of K]
  Block weight_block;

  Scaling weight(Index group) const { return {weight_scales.at(0, group), weight_block}; }
};

// Throws InvalidInput.
GroupedMatmulProblem validate(const GroupedMatmulArgs& args, Memory memory = Memory::host);

// Where a group's rows start, in host memory; and for G, where the last one's end.
Index group_start(const GroupedMatmulArgs& args, Index group);

}  // namespace kernvet
