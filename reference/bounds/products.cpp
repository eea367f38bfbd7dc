#include "reference/bounds/products.h"

#include <algorithm>

#include "reference/bounds/long_sums.h"
#include "reference/numerics/number_format.h"

namespace kernvet::reference {

Product matmul(const Matrix& a, const Operand& b, const Precision& precision) {
  // FP8 tensor cores keep 13 fraction bits, and kernels move the sum to f32 this often.
  constexpr double kFp8SumRoundoff = 0x1p-13;
  constexpr Index kFp8SumRun = 128;
  // Two scales and alpha: alpha is rounded, they are folded in two steps, and applied in one.
  constexpr double kScalingRoundings = 4;

  Product result{.precision = &precision, .value = product(a, b), .terms = a.cols()};
  if (precision.values_only) {
    result.error = Error::drift_only(Matrix::Zero(result.value.rows(), result.value.cols()));
    return result;
  }
  const auto [squares, magnitude, summing] = sums_of_product(a, b, precision.of_products());
  Error& error = result.error = term_rounding(precision.operand_roundoff(), magnitude, squares);
  error += summing;
  // Each run's error is relative to its own sum, so all runs together err as one run of the whole.
  if (precision.fp8_sums) {
    error.drift +=
        summation_drift(kFp8SumRoundoff, magnitude, squares, std::min(a.cols(), kFp8SumRun));
  }
  const double flushed_terms = static_cast<double>(a.cols()) * precision.accumulator_underflow();
  error.drift += kScalingRoundings * precision.roundoff() * result.value.abs() + flushed_terms;
  return result;
}

// A sum that starts from the bias carries it through every addition. One that adds it last may
// first have been rounded to the output type, as PyTorch's is for a strided input.
Product operator+(Product product, const Matrix& bias) {
  const Precision& precision = *product.precision;
  const Matrix added = down(bias, product.value.rows());
  if (!precision.values_only) {
    const double rounded_first =
        std::min(precision.intermediate_roundoff(), unit_roundoff(precision.saved));
    const auto additions = static_cast<double>(product.terms + 1);
    product.error.drift +=
        precision.roundoff() * additions * added.abs() + rounded_first * product.value.abs();
  }
  product.value += added;
  return product;
}

Expected expect(const Product& product) { return expect(product.value, product.error); }

}  // namespace kernvet::reference
