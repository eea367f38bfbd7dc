#pragma once

#include "optimized/cuda/blocks/row_params.h"
#include "optimized/cuda/runtime/device.h"
#include "reference/spec/tensor.h"

namespace kernvet::cuda {

// A power of two, of at least `threads` but at most a block.
int team_for(Index threads);

// With a thread for each run of `matrix`.
Launch launch_over(const Matrix& matrix, std::string_view kernel);

// to = from + addend, converted; `to` and `addend` may be absent.
void add(const TensorView& from, const TensorView& addend, const TensorView& to, Queue queue);

// to[0][c] = Σ_r from[r][c], in a fixed order.
void sum_columns(const ScaledMatrix& from, const Matrix& to, Queue queue);

}  // namespace kernvet::cuda
