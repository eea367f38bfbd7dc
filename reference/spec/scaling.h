// A scale dequantizes: element [r,c] of a matrix of codes stands for
// code · scale[r / block_rows, c / block_columns].
#pragma once

#include <string_view>

#include "reference/spec/tensor.h"

namespace kernvet {

class Checks;

// 0 is the whole axis: {0,0} is per tensor and {1,0} per row.
struct Block {
  Index rows = 0;
  Index columns = 0;

  // With each 0 replaced by the length of its axis, or by 1 if that is empty.
  Block resolved(Index matrix_rows, Index matrix_columns) const;
  Shape scale_shape(Index matrix_rows, Index matrix_columns) const;
};

struct Scaling {
  TensorView scale;  // two axes; absent for an operand that is not FP8
  Block block;       // resolved
};

// Checks the block and the scale's shape. A single scale may have any number of axes.
Scaling validate_scaling(const Checks& check, std::string_view scale_name, const TensorView& scale,
                         std::string_view block_name, Block block, Index rows, Index columns);

}  // namespace kernvet
