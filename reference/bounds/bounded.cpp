#include "reference/bounds/bounded.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "reference/bounds/long_sums.h"
#include "reference/numerics/number_format.h"

namespace kernvet::reference {
namespace {

// An operand's own roundings, with the one that an eager kernel adds as it stores a step.
struct Roundings {
  double sum, squares;

  explicit Roundings(const Bounded& a) {
    const double step = a.is_step ? a.precision->step_roundoff() : 0;
    sum = compounded(a.rounding, step);
    squares = a.rounding_squares + step * step;
  }
  // (1 + a)(1 + b) - 1
  static double compounded(double a, double b) { return a + b + a * b; }
};

void add_rounding(Bounded& a, double u) {
  a.rounding = Roundings::compounded(a.rounding, u);
  a.rounding_squares += u * u;
}

Column relative_error(const Bounded& a, double rounding) {
  return a.of_row * (1 + rounding) + rounding;
}

Matrix operand_error(const Bounded& a) {
  return a.value.abs().colwise() * relative_error(a, Roundings(a).sum) + a.absolute;
}

Bounded step_result(Matrix value, const Precision& precision) {
  Bounded result = given(std::move(value), precision);
  result.is_step = true;
  return result;
}

// The terms may cancel, so their errors become absolute. A fused kernel may round either term in
// place of the sum.
Bounded sum_of(const Bounded& a, const Bounded& b, double sign) {
  Bounded sum = step_result(a.value + sign * b.value, *a.precision);
  if (a.precision->values_only) return sum;
  sum.absolute = operand_error(a) + operand_error(b) +
                 a.precision->roundoff() * (a.value.abs() + b.value.abs());
  return sum;
}

Bounded held_beside(const Bounded& a, double option) {
  Bounded held = given(Matrix::Constant(a.value.rows(), a.value.cols(), option), *a.precision);
  add_rounding(held, a.precision->roundoff());
  return held;
}

// Half of tanh's error reaches the sigmoid, however small that is. |tanh(x/2)| is at most 1.
Matrix error_through_tanh(const Sigmoid& s) {
  const Precision& precision = *s.value.precision;
  const double of_tanh = precision.tanh_error + precision.step_roundoff();
  return (of_tanh * (s.value.value - s.complement.value).abs() + kTwoUlp * precision.roundoff()) /
         2;
}

void add_error(Sigmoid& s, const Matrix& error) {
  s.value.absolute += error;
  s.complement.absolute += error;
}

}  // namespace

Matrix Bounded::bound() const {
  return value.abs().colwise() * relative_error(*this, rounding) + absolute;
}

Bounded given(Matrix value, const Precision& precision) {
  const Index rows = value.rows(), columns = value.cols();
  return {.precision = &precision,
          .value = std::move(value),
          .of_row = Column::Zero(rows),
          .absolute = Matrix::Zero(rows, columns)};
}

Bounded within(Matrix value, const Matrix& error, const Precision& precision) {
  Bounded result = step_result(std::move(value), precision);
  result.absolute = error;
  add_rounding(result, precision.roundoff());
  return result;
}

// Relative errors add, and an absolute one is scaled by the other factor. A tiny product may be
// flushed to zero.
Bounded operator*(const Bounded& a, const Bounded& b) {
  const Precision& precision = *a.precision;
  Bounded result = step_result(a.value * b.value, precision);
  if (precision.values_only) return result;
  const Roundings of_a(a), of_b(b);
  result.rounding = Roundings::compounded(of_a.sum, of_b.sum);
  result.rounding_squares = of_a.squares + of_b.squares;
  add_rounding(result, precision.roundoff());
  result.of_row = a.of_row + b.of_row + a.of_row * b.of_row;
  const Column most_a = 1 + relative_error(a, of_a.sum), most_b = 1 + relative_error(b, of_b.sum);
  result.absolute = (a.value.abs().colwise() * most_a + a.absolute) * b.absolute +
                    (b.value.abs().colwise() * most_b) * a.absolute +
                    result.value.abs().min(precision.accumulator_underflow());
  return result;
}

Bounded operator+(const Bounded& a, const Bounded& b) { return sum_of(a, b, 1); }

Bounded operator-(const Bounded& a, const Bounded& b) { return sum_of(a, b, -1); }

Bounded operator+(const Bounded& a, double option) { return a + held_beside(a, option); }
Bounded operator*(const Bounded& a, double option) { return a * held_beside(a, option); }

Bounded may_round(Bounded a) {
  add_rounding(a, a.precision->intermediate_roundoff());
  a.absolute += a.value.abs().min(a.precision->underflow());
  a.is_step = false;
  return a;
}

Bounded may_store_as(DType stored, Bounded a) {
  const Precision& precision = *a.precision;
  if (precision.accumulator == DType::f64 ||
      coarser(precision.intermediate, stored) == precision.intermediate)
    return may_round(std::move(a));
  if (!precision.systematic_only) add_rounding(a, unit_roundoff(stored));
  a.absolute += a.value.abs().min(std::max(smallest_step(stored) / 2, precision.underflow()));
  a.is_step = false;
  return a;
}

// Only the pass that looks for what can bias an output leaves that rounding out.
Bounded with_shared_rounding(Bounded a, const Matrix& is_shared) {
  const Precision& precision = *a.precision;
  if (precision.systematic_only)
    a.absolute += is_shared * unit_roundoff(precision.intermediate) * a.value.abs();
  return a;
}

Bounded as_used(Bounded a) {
  if (a.is_step) add_rounding(a, a.precision->step_roundoff());
  a.is_step = false;
  return a;
}

Bounded with_more_steps(Bounded a, int count) {
  for (int i = 0; i < count; ++i)
    add_rounding(a, a.precision->roundoff() + a.precision->step_roundoff());
  return a;
}

// An argument that is too small by the share e gives a result too large by 1/√(1 - e), which is
// about 1 + e/2. The result is never allowed more than its own size.
Bounded inverse_root(const Bounded& a) {
  constexpr double kShareThatDoubles = 0.75;
  constexpr double kRootThenDivision = kOneRounding + kTwoUlp;
  Bounded result = step_result(1 / a.value.sqrt(), *a.precision);
  const Matrix share = (operand_error(a) / a.value).min(kShareThatDoubles);
  const Matrix root = (1 - share).sqrt();
  result.of_row = (share / (root * (1 + root))).rowwise().maxCoeff();
  add_rounding(result, kRootThenDivision * a.precision->roundoff());
  return result;
}

// A kernel scales x to base 2, takes exp, adds 1 and divides. An error in exp moves the result by
// sigmoid · complement. Far below zero exp overflows or flushes, and the sigmoid is 0.
Sigmoid sigmoid(const Matrix& x, const Precision& precision) {
  constexpr double kScalingToBase2 = 2 * kOneRounding;  // of log₂e, and of its product with x
  constexpr double kAdditionThenDivision = kOneRounding + kTwoUlp;
  const double u = precision.roundoff();
  Sigmoid result{step_result(1 / (1 + exp_of(-x)), precision),
                 step_result(1 / (1 + exp_of(x)), precision)};
  const Matrix &value = result.value.value, &complement = result.complement.value;
  const double underflow =
      precision.rounds_scores ? precision.underflow() : precision.accumulator_underflow();
  const Matrix exp_error = (kScalingToBase2 * u * x.abs() + precision.exp_error).min(1);
  result.value.absolute = value * complement * exp_error + value.min(underflow);
  if (precision.sigmoid_by_tanh) result.value.absolute += error_through_tanh(result);
  add_rounding(result.value, kAdditionThenDivision * u);
  // Most kernels subtract, which leaves the sigmoid's whole error however small the complement.
  result.complement.absolute = operand_error(result.value);
  add_rounding(result.complement, u);
  return result;
}

// The slope is sigmoid · complement, which changes by at most the factor e^h over a step of h.
Sigmoid sigmoid(const Bounded& x) {
  Sigmoid result = sigmoid(x.value, *x.precision);
  const Matrix growth = operand_error(x).min(64).unaryExpr([](double h) { return std::expm1(h); });
  add_error(result, (result.value.value * result.complement.value * growth).min(1));
  return result;
}

// Far from zero every tanh is ±1, so the smaller of the two is at worst lost.
Sigmoid sigmoid_from_tanh(const Bounded& x) {
  constexpr double kSaturated = 50;
  Sigmoid result = sigmoid(x);
  if (x.precision->sigmoid_by_tanh) return result;
  const Matrix smaller = result.value.value.min(result.complement.value);
  add_error(result, (x.value.abs() < kSaturated).select(error_through_tanh(result), smaller));
  return result;
}

// Kernels form (1 + erf(x/√2)) / 2, which keeps erf's absolute error however small the result,
// until erf is ±1. The usual polynomial for erf errs by 2.5 unit roundoffs before any rounding.
Normal normal(const Bounded& x) {
  constexpr double kErfError = 12, kSaturated = 9;
  const Precision& precision = *x.precision;
  const double u = precision.roundoff(), step = precision.step_roundoff();
  const auto below = [](double z) { return std::erfc(-z / std::numbers::sqrt2) / 2; };
  const double peak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  Normal result{step_result(x.value.unaryExpr(below), precision),
                step_result(peak * exp_of(-x.value.square() / 2), precision)};
  if (precision.values_only) return result;

  // Of the argument, which is also scaled by a rounded constant.
  const Matrix shift = operand_error(x) + (2 * u + step) * x.value.abs();
  const Matrix &density = result.density.value, tail = (-x.value.abs()).unaryExpr(below);
  const Matrix of_erf = (kErfError * u + step * (1 - 2 * tail)) / 2;
  result.cumulative.absolute = density * shift + (x.value.abs() < kSaturated).select(of_erf, tail);
  add_rounding(result.cumulative, u);
  result.density.absolute = density * (2 * x.value.abs() * shift + precision.exp_error).min(1) +
                            density.min(precision.underflow());
  // Where the distribution's tail may be lost, so may its density, as in oneDNN.
  result.density.absolute = (x.value.abs() < kSaturated).select(result.density.absolute, density);
  add_rounding(result.density, 2 * u + step);
  return result;
}

// The terms' own roundings are independent, unless they all go the same way; their worst case caps
// that. What a row shares scales the mean as a whole. Then come the additions, and the division.
Bounded row_mean(const Bounded& a) {
  const Precision& precision = *a.precision;
  const auto width = static_cast<double>(a.value.cols());
  Bounded mean = step_result(row_sums(a.value) / width, precision);
  if (precision.values_only) return mean;
  const double rounding = Roundings(a).sum;
  const Matrix terms = a.value / width;
  const Matrix from_terms = term_rounding(rounding, mean.value, row_sums(terms.square()))
                                .bound()
                                .min(Matrix(rounding * row_sums(terms.abs())));
  mean.of_row = a.of_row;
  mean.absolute = (1 + a.of_row) * (from_terms.col(0) + row_sums(a.absolute) / width +
                                    row_sum_error(terms, precision.of_plain_sums()));
  add_rounding(mean, precision.roundoff());
  return mean;
}

// The column's own roundings are then shared by each row.
Bounded across(const Bounded& column, Index width) {
  return {.precision = column.precision,
          .value = across(Column(column.value.col(0)), width),
          .of_row = relative_error(column, Roundings(column).sum),
          .absolute = across(Column(column.absolute.col(0)), width)};
}

Bounded down(const Bounded& row, Index height) {
  Bounded result = row;
  result.value = down(row.value, height);
  result.of_row = Column::Constant(height, row.of_row(0));
  result.absolute = down(row.absolute, height);
  return result;
}

Bounded stacked(const std::vector<Bounded>& columns) {
  Index rows = 0;
  for (const Bounded& column : columns) rows += column.value.rows();
  Bounded result = columns.front();
  result.value.resize(rows, 1);
  result.of_row.resize(rows);
  result.absolute.resize(rows, 1);
  Index first = 0;
  for (const Bounded& column : columns) {
    const Index count = column.value.rows();
    result.value.middleRows(first, count) = column.value;
    result.of_row.segment(first, count) = column.of_row;
    result.absolute.middleRows(first, count) = column.absolute;
    first += count;
  }
  return result;
}

Expected expect(const Bounded& a) {
  const Matrix nothing = Matrix::Zero(a.value.rows(), a.value.cols());
  return expect(a.value, {nothing, a.precision->values_only ? nothing : a.bound()});
}

// Down a column, what each row shares is independent too.
Expected expect_column_sums(const Bounded& terms) {
  const Precision& precision = *terms.precision;
  const Matrix total = column_sums(terms.value);
  if (precision.values_only) return expect(given(total, precision));
  const Roundings roundings(terms);
  const double of_row = terms.value.rows() == 0 ? 0 : terms.of_row.maxCoeff();
  // An error that is uniform within ±e has the variance e²/3.
  const Error error{
      (of_row * of_row + roundings.squares) / 3 * column_sums(terms.value.square()),
      Roundings::compounded(of_row, roundings.sum) * total.abs() + column_sums(terms.absolute) +
          row_sum_error(terms.value.transpose(), precision.of_plain_sums()).transpose()};
  return expect(total, error);
}

}  // namespace kernvet::reference
