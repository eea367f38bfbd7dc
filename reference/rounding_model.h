// How roundings reach a sum: the rules that every op's allowance is built from. Throughout,
// `total` is the sum of the terms and `squares` the sum of their squares. docs/allowances.md
// derives them.
#pragma once

#include <functional>

#include "reference/expected.h"
#include "reference/matrix.h"
#include "reference/precision.h"

namespace kernvet::reference {

// How far a kernel may be from a matrix of values.
struct Error {
  Matrix variance;
  Matrix drift;

  static Error drift_only(const Matrix& drift);
  Matrix bound() const;
};

// Accumulating `terms` products in any order. Each addition errs by up to u times the partial sum,
// and equal terms make those errors line up, so this grows with n and not its root.
Matrix summation_drift(double u, const Matrix& total, const Matrix& squares, const Matrix& terms);
Matrix summation_drift(double u, const Matrix& total, const Matrix& squares, Index terms);

// What stands in for `total` above when a b is summed: runs of equal terms can cancel in the total
// and still round alike on the way. It is twice the mean partial sum, from whichever end gives
// more.
Matrix summed_magnitude(const Matrix& a, const Matrix& b);

// Each term is off by a relative error of up to u: independently, or all by the same amount.
Error term_rounding(double u, const Matrix& total, const Matrix& squares);

// The error of total = a bᵀ as a kernel of this precision computes it from exact operands.
Error product_error(const Precision& precision, const Matrix& total, const Matrix& squares,
                    Index terms);

// Picks the part of an output, as a matrix, that a block of work belongs to.
using Region = std::function<TensorView(const TensorView&)>;

void store(Expected& expected, const Region& region, const Matrix& value, const Error& error);
Expected expect(const Shape& shape, const Matrix& value, const Error& error);

// One block's share of a sum that several blocks contribute to.
struct Share {
  Matrix total;
  Matrix squares;
  Matrix terms;  // how many are not zero by construction
  Error error;
  Matrix lined_up;  // the signed error if every term were off in the same direction
};

// An output that is summed over blocks.
class RunningSum {
 public:
  explicit RunningSum(const Shape& shape);
  void add(const Region& region, const Share& share);
  Expected finish(double u);

 private:
  Expected sum_;
  Tensor squares_, terms_, lined_up_;
  Tensor partial_sums_;  // Σ over terms of |the sum so far|
};

}  // namespace kernvet::reference
