#pragma once

#include "reference/bounds/rounding_model.h"

namespace kernvet::reference {

// The error of total = a b, with any scales applied along the way.
Error matmul_error(const Matrix& a, const Operand& b, const Matrix& total,
                   const Precision& precision);

// The error once `bias` is added to `total`.
Error with_bias(Error error, const Matrix& total, const Matrix& bias, Index terms,
                const Precision& precision);

}  // namespace kernvet::reference
