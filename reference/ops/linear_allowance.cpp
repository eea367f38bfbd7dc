#include "reference/ops/linear_allowance.h"

#include <algorithm>

#include "reference/bounds/long_sums.h"
#include "reference/numerics/number_format.h"

namespace kernvet::reference {

Error matmul_error(const Matrix& a, const Operand& b, const Matrix& total,
                   const Precision& precision) {
  const auto [squares, magnitude, summing] = sums_of_product(a, b, precision.of_products());
  Error error = term_rounding(precision.operand_roundoff(), magnitude, squares);
  error += summing;
  // Each run's error is relative to its own sum, so all runs together err as one run of the whole.
  if (precision.fp8_sums)
    error.drift += summation_drift(0x1p-13, magnitude, squares, std::min<Index>(a.cols(), 128));
  // Two scales and alpha, folded and applied; and products that are flushed to zero.
  error.drift += 4 * precision.roundoff() * total.abs() +
                 static_cast<double>(a.cols()) * precision.accumulator_underflow();
  return error;
}

Error with_bias(Error error, const Matrix& total, const Matrix& bias, Index terms,
                const Precision& precision) {
  // A sum that starts from the bias carries it through every addition. One that adds it last may
  // first have been rounded to the output type, as PyTorch's is for a strided input.
  const double rounded =
      std::min(precision.intermediate_roundoff(), unit_roundoff(precision.saved));
  error.drift +=
      precision.roundoff() * static_cast<double>(terms + 1) * bias.abs() + rounded * total.abs();
  return error;
}

}  // namespace kernvet::reference
