#include "reference/bounds/rounding_model.h"

namespace kernvet::reference {

Error Error::drift_only(const Matrix& drift) {
  return {Matrix::Zero(drift.rows(), drift.cols()), drift};
}

Matrix Error::bound() const { return kDeviations * variance.sqrt() + drift; }

Error& Error::operator+=(const Error& other) {
  variance += other.variance;
  drift += other.drift;
  return *this;
}

Matrix summation_drift(double u, const Matrix& magnitude, const Matrix& squares,
                       const Matrix& terms) {
  // In another order, a partial sum wanders by half the terms' 2-norm more. Forming a term takes up
  // to two roundings, and the terms' magnitudes add up to at most sqrt(terms * squares).
  return u * (terms / 2 * (magnitude + squares.sqrt()) + 2 * (terms * squares).sqrt());
}

Matrix summation_drift(double u, const Matrix& magnitude, const Matrix& squares, Index terms) {
  const auto n = static_cast<double>(terms);
  return summation_drift(u, magnitude, squares,
                         Matrix::Constant(squares.rows(), squares.cols(), n));
}

Error term_rounding(double u, const Matrix& total, const Matrix& squares) {
  return {u * u / 3 * squares, u * total.abs()};
}

Expected expect(const Matrix& value, const Error& error) {
  const Shape shape{value.rows(), value.cols()};
  return {tensor_of(shape, value), tensor_of(shape, error.variance), tensor_of(shape, error.drift)};
}

RunningSum::RunningSum(const Shape& shape)
    : sum_(Expected::zeros(shape)),
      squares_(Tensor::zeros(DType::f64, shape)),
      terms_(Tensor::zeros(DType::f64, shape)),
      lined_up_(Tensor::zeros(DType::f64, shape)),
      alternating_(Tensor::zeros(DType::f64, shape)),
      partial_sums_(Tensor::zeros(DType::f64, shape)) {}

void RunningSum::add(const Region& region, const Indices& rows, const Share& share) {
  const auto add = [&](const TensorView& to, const Matrix& values) {
    add_to(region(to), rows, values);
  };
  const Matrix before = load(region(sum_.value), rows);
  add(sum_.value, share.total);
  add(partial_sums_, share.terms * (before.abs() + load(region(sum_.value), rows).abs()) / 2);
  add(sum_.variance, share.error.variance);
  add(sum_.drift, share.error.drift);
  add(squares_, share.squares);
  add(terms_, share.terms);
  add(lined_up_, share.lined_up);
  add(alternating_, share.alternating);
}

Expected RunningSum::finish(double u) {
  const Matrix terms = load(terms_), from_front = 2 * load(partial_sums_) / terms.max(1);
  // Where the partial sums from the front are small, those from the back are near the total. In two
  // lanes, each may reach half of the alternating sum.
  const Matrix magnitude =
      from_front.max(2 * load(sum_.value).abs() - from_front).max(load(alternating_).abs() / 2);
  store(sum_.drift, load(sum_.drift) + load(lined_up_).abs() +
                        summation_drift(u, magnitude, load(squares_), terms));
  return sum_;
}

}  // namespace kernvet::reference
