#include "reference/rounding_model.h"

#include <algorithm>

namespace kernvet::reference {

namespace {

// From twice the mean partial sum of the front-to-back order. Where those are small, the ones from
// the back are near the total.
Matrix in_either_direction(const Matrix& forward, const Matrix& total) {
  return forward.max(2 * total.abs() - forward);
}

}  // namespace

Error Error::drift_only(const Matrix& drift) {
  return {Matrix::Zero(drift.rows(), drift.cols()), drift};
}

Matrix Error::bound() const { return kDeviations * variance.sqrt() + drift; }

Matrix summation_drift(double u, const Matrix& total, const Matrix& squares, const Matrix& terms) {
  // A partial sum averages half the total, plus a wander of half the terms' 2-norm. Forming a term
  // takes up to two roundings, and the magnitudes add up to at most sqrt(terms * squares).
  return u * (terms / 2 * (total.abs() + squares.sqrt()) + 2 * (terms * squares).sqrt());
}

Matrix summation_drift(double u, const Matrix& total, const Matrix& squares, Index terms) {
  const auto n = static_cast<double>(terms);
  return summation_drift(u, total, squares, Matrix::Constant(total.rows(), total.cols(), n));
}

Matrix summed_magnitude(const Matrix& a, const Matrix& b) {
  // Runs in a short sum, or within a piece, are covered by the wander.
  const Index pieces = std::clamp<Index>(a.cols() / 4, 1, 8);
  if (pieces == 1) return product(a, b).abs();
  Matrix partial = Matrix::Zero(a.rows(), b.cols()), magnitudes = partial;
  for (Index piece = 0; piece < pieces; ++piece) {
    const Index first = a.cols() * piece / pieces, count = a.cols() * (piece + 1) / pieces - first;
    partial += product(a.middleCols(first, count), b.middleRows(first, count));
    magnitudes += partial.abs();
  }
  // By the trapezoid rule.
  return in_either_direction((2 * magnitudes - partial.abs()) / pieces, partial);
}

Error term_rounding(double u, const Matrix& total, const Matrix& squares) {
  return {u * u / 3 * squares, u * total.abs()};
}

Error product_error(const Precision& precision, const Matrix& total, const Matrix& squares,
                    Index terms) {
  Error error = term_rounding(precision.operand_roundoff(), total, squares);
  error.drift += summation_drift(precision.roundoff(), total, squares, terms);
  return error;
}

void store(Expected& expected, const Region& region, const Matrix& value, const Error& error) {
  store(region(expected.value), value);
  store(region(expected.variance), error.variance);
  store(region(expected.drift), error.drift);
}

Expected expect(const Shape& shape, const Matrix& value, const Error& error) {
  return {tensor_of(shape, value), tensor_of(shape, error.variance), tensor_of(shape, error.drift)};
}

RunningSum::RunningSum(const Shape& shape)
    : sum_(Expected::zeros(shape)),
      squares_(Tensor::zeros(DType::f64, shape)),
      terms_(Tensor::zeros(DType::f64, shape)),
      lined_up_(Tensor::zeros(DType::f64, shape)),
      partial_sums_(Tensor::zeros(DType::f64, shape)) {}

void RunningSum::add(const Region& region, const Share& share) {
  const Matrix before = load(region(sum_.value));
  add_to(region(sum_.value), share.total);
  add_to(region(partial_sums_), share.terms * (before.abs() + load(region(sum_.value)).abs()) / 2);
  add_to(region(sum_.variance), share.error.variance);
  add_to(region(sum_.drift), share.error.drift);
  add_to(region(squares_), share.squares);
  add_to(region(terms_), share.terms);
  add_to(region(lined_up_), share.lined_up);
}

Expected RunningSum::finish(double u) {
  const Matrix terms = load(terms_);
  const Matrix magnitude =
      in_either_direction(2 * load(partial_sums_) / terms.max(1), load(sum_.value));
  store(sum_.drift, load(sum_.drift) + load(lined_up_).abs() +
                        summation_drift(u, magnitude, load(squares_), terms));
  return sum_;
}

}  // namespace kernvet::reference
