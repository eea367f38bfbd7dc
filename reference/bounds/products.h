// A matrix product that carries its error, as bounded.h's values do. It keeps the variance of its
// independent roundings apart from their drift, since its sums are long.
#pragma once

#include "reference/bounds/rounding_model.h"

namespace kernvet::reference {

struct Product {
  const Precision* precision;
  Matrix value;
  Error error;
  Index terms;  // of each element's sum
};

// a b, with any FP8 scales applied along the way. The result refers to `precision`.
Product matmul(const Matrix& a, const Operand& b, const Precision& precision);
// `bias` is one row, which is added to each.
Product operator+(Product product, const Matrix& bias);

Expected expect(const Product& product);

}  // namespace kernvet::reference
