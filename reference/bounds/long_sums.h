// The error of adding up n terms. Each addition errs by up to u times the partial sum. Those errors
// are independent, and grow with √n, unless something lines them up: terms that repeat, small terms
// that a large partial sum swallows, or an accumulator that truncates. Each of these is looked for
// in the data or the precision, and charged as drift only where it is found.
// docs/reference/allowances.md derives the rules.
#pragma once

#include "reference/bounds/rounding_model.h"

namespace kernvet::reference {

// Whether the data is examined. If not, the sum is allowed its worst case, which for a short one is
// hardly more.
bool is_examined(const Accumulator& accumulator, Index terms);

struct Sums {
  Matrix squares;    // the sum of the terms' squares
  Matrix magnitude;  // twice the mean partial sum; see term_sizes.h
  Error error;
};

// Of each element of a b. `terms` is how many each row has, if some of a's columns do not count.
Sums sums_of_product(const Matrix& a, const Operand& b, const Accumulator& accumulator,
                     const Column& terms = {});
// A bound on the error of each row's sum.
Column row_sum_error(const Matrix& terms, const Accumulator& accumulator);
// A bound on the error of sums whose terms cannot be seen, as a convolution's cannot. Each has so
// many terms, of which any two are equal with the given chance.
Matrix unseen_sum_error(const Matrix& total, const Matrix& squares, const Matrix& terms,
                        double chance_of_equal, const Accumulator& accumulator);

// For each row, how many of its values equal a typical one to the accumulator's precision.
Column repeats_in_rows(const Matrix& values, double u);

// The error of w b, where each w_ij is off by up to `bound`. Of that, `shared` may line up along a
// row. The rest is independent, except among the `repeats` weights of a row that are alike.
Error carried_error(const Matrix& bound, const Matrix& shared, const Column& repeats,
                    const Operand& b);

}  // namespace kernvet::reference
