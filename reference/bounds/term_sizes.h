// A walk over the terms a[i][t]·b[t][j] of every element of a product, for what the rules in
// long_sums.h need to know of them. Like the product, it gives the same bits on every machine.
#pragma once

#include "reference/numerics/ordered_product.h"

namespace kernvet::reference {

// Each is a dense [m,n] result.
struct TermSizes {
  double* squares;  // the sum of the terms' squares
  // Twice the mean partial sum, in whichever order makes it largest: from the front, from the
  // back, or in 2 to 32 interleaved lanes. For terms of one sign, that is the total.
  double* magnitude;
  // What a large partial sum can swallow: the sum of the terms far below the average, each up to
  // one rounding of that partial sum. Null if it is not wanted.
  double* swallowed;
};

// A term is far below the average if it is under this share of it.
inline constexpr double kFarBelowAverage = 1.0 / 16;

// a is dense [m,k], and u is the accumulator's unit roundoff.
void measure_terms(const double* a, Index m, const Operand& b, double u, const TermSizes& sizes);

}  // namespace kernvet::reference
