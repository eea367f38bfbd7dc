// When a norm takes its dense path (kernels/dense_rows.cuh), and how that is launched.
#pragma once

#include <initializer_list>
#include <optional>

#include "optimized/cuda/blocks/row_params.h"
#include "optimized/cuda/runtime/device.h"

namespace kernvet::cuda {

// The kernel's variant, if all of these that are present allow it. The first of `rows` is x, and
// `statistics` have a value for each row.
std::optional<int> dense_variant(std::initializer_list<const Matrix*> rows,
                                 std::initializer_list<const Matrix*> statistics,
                                 bool has_residual = false);

Divisor dense_forward_team(const Matrix& x);
Launch dense_forward_launch(const KernelId& kernel, const Matrix& x);
Launch dense_backward_launch(const KernelId& kernel, const Matrix& x, Index parts);

}  // namespace kernvet::cuda
