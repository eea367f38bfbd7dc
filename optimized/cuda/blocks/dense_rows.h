// When an op takes its dense path (kernels/dense_rows.cuh), and how that is launched.
#pragma once

#include <initializer_list>
#include <optional>

#include "optimized/cuda/blocks/row_params.h"
#include "optimized/cuda/runtime/device.h"

namespace kernvet::cuda {

// The index in kDenseTypes, if all of these that are present have that type and rows of whole,
// aligned runs. The first must be present.
std::optional<int> dense_type(std::initializer_list<const Matrix*> rows);

// Cuts each row into pieces of up to `width` columns, unless there would be none, or too many to
// number.
std::optional<Pieces> pieces_of(const Matrix& matrix, int width = kWidestDenseRow);
Launch launch_over(const Matrix& matrix, const Pieces& pieces, const KernelId& kernel);

// A norm's variant, if all of these that are present allow it. The first of `rows` is x, and
// `statistics` have a value for each row.
std::optional<int> dense_variant(std::initializer_list<const Matrix*> rows,
                                 std::initializer_list<const Matrix*> statistics,
                                 bool has_residual = false);

Divisor dense_forward_team(const Matrix& x);
Launch dense_forward_launch(const KernelId& kernel, const Matrix& x);
Launch dense_backward_launch(const KernelId& kernel, const Matrix& x, Index parts);

}  // namespace kernvet::cuda
