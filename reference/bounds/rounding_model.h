// How roundings reach a sum: the rules that every op's allowance is built from. Throughout,
// `total` is the sum of the terms and `squares` the sum of their squares.
// docs/reference/allowances.md derives them.
#pragma once

#include <functional>

#include "reference/bounds/expected.h"
#include "reference/bounds/precision.h"
#include "reference/numerics/matrix.h"

namespace kernvet::reference {

// How far a kernel may be from a matrix of values.
struct Error {
  Matrix variance;
  Matrix drift;

  static Error drift_only(const Matrix& drift);
  Matrix bound() const;
  Error& operator+=(const Error& other);
};

// The worst case of accumulating `terms` products: every addition errs by u times the partial sum,
// all in one direction. `magnitude` is twice the mean partial sum. long_sums.h allows less where it
// can.
Matrix summation_drift(double u, const Matrix& magnitude, const Matrix& squares,
                       const Matrix& terms);
Matrix summation_drift(double u, const Matrix& magnitude, const Matrix& squares, Index terms);

// Each term is off by a relative error of up to u: independently, or all by the same amount.
Error term_rounding(double u, const Matrix& total, const Matrix& squares);

Expected expect(const Matrix& value, const Error& error);

// One block's share of a sum that several blocks contribute to.
struct Share {
  Matrix total;
  Matrix squares;
  Matrix terms;  // how many are not zero by construction
  Error error;
  Matrix lined_up;     // the signed error if every term were off in the same direction
  Matrix alternating;  // the total with the odd rows' terms negated; may be empty
};

// An output that is summed over blocks.
class RunningSum {
 public:
  explicit RunningSum(const Shape& shape);
  // A share belongs to some rows of a matrix, which this picks out of the output.
  using Region = std::function<TensorView(const TensorView&)>;
  void add(const Region& region, const Indices& rows, const Share& share);
  Expected finish(double u);

 private:
  Expected sum_;
  Tensor squares_, terms_, lined_up_, alternating_;
  Tensor partial_sums_;  // Σ over terms of |the sum so far|
};

}  // namespace kernvet::reference
