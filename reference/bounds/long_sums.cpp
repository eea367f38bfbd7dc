#include "reference/bounds/long_sums.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include <array>
#include "reference/bounds/term_sizes.h"

namespace kernvet::reference {
namespace {

constexpr Index kLongestShortSum = 128;

struct StridedValues {
  const double* first;
  Index count, stride;

  double operator[](Index i) const { return first[i * stride]; }
};

StridedValues row_of(const Matrix& matrix, Index i) {
  return {matrix.data() + i * matrix.cols(), matrix.cols(), 1};
}

// Σ (size of each group of alike values)², which is the count if all differ and its square if none
// does. Values are alike if they are equal, or if they crowd into a step or two of the grid that
// they are rounded to; a density that is smooth at that scale rounds both ways. A value below
// `negligible` counts in proportion, since it cannot err by more than itself.
double sum_of_squared_groups(const StridedValues& values, double step, double negligible) {
  const std::size_t size = std::bit_ceil(2 * static_cast<std::size_t>(values.count) + 2);
  const std::size_t last = size - 1;
  // Both tables wrap around. That keeps a smooth density smooth, and a crowd a crowd.
  std::vector<float> by_bits(size), by_step(size + 2);
  const double per_step = 1 / step, per_negligible = 1 / negligible;
  double weights = 0, equal = 0;
  for (Index i = 0; i < values.count; ++i) {
    const double value = values[i], steps = value * per_step;
    if (value == 0 || !(std::abs(steps) < 0x1p50)) continue;
    const auto weight = static_cast<float>(std::min(std::abs(value) * per_negligible, 1.0));
    // The leading 32 bits hold 20 of the fraction.
    float& same =
        by_bits[(std::bit_cast<std::uint64_t>(value) >> 32) * 0x9E3779B97F4A7C15 >> 32 & last];
    equal += weight * (2 * same + weight);
    same += weight;
    by_step[static_cast<std::size_t>(static_cast<Index>(steps + 0x1p50)) & last] += weight;
    weights += weight;
  }
  equal -= weights * weights / static_cast<double>(size);  // what chance collisions add

  // Summed in four parts, so that no addition waits for the one before it.
  std::copy_n(by_step.begin(), 2, by_step.end() - 2);
  std::array<double, 4> crowded{};
  for (std::size_t first = 0; first + 4 <= size; first += 4) {
    for (std::size_t part = 0; part < 4; ++part) {
      const float* before = &by_step[first + part];
      const double excess = before[1] - (before[0] + before[2]) / 2;
      crowded[part] += excess * excess;
    }
  }
  // The excess of a lone value is (-1/2, 1, -1/2).
  return std::max(equal, (crowded[0] + crowded[1] + crowded[2] + crowded[3]) / 1.5);
}

double sum_of_magnitudes(const StridedValues& values) {
  double sum = 0;
  for (Index i = 0; i < values.count; ++i) sum += std::abs(values[i]);
  return sum;
}

// Counts the groups of alike values in one factor of a product's terms. A partial sum is rounded to
// a step of 2u times its size. Divided by the other factor, that gives a step for this one, and we
// assume the smallest other factor that matters: kFarBelowAverage times its average. The step is
// capped at a quarter of the mean value, since any values would look crowded on a wider one.
double groups_of_factor(const StridedValues& values, double u) {
  const double widest = 0.25 / static_cast<double>(values.count);
  const double step = sum_of_magnitudes(values) * std::min(2 * u / kFarBelowAverage, widest);
  return sum_of_squared_groups(values, step, 0);
}

// Each element takes `independent`, unless that is no tighter than `bound`.
Error tighter(const Error& independent, const Matrix& bound) {
  const auto wins = (independent.bound() < bound).eval();
  return {wins.select(independent.variance, 0), wins.select(independent.drift, bound)};
}

// Each of `terms` additions errs uniformly, by up to `rounding`. The additions of a group err
// alike, which multiplies the deviation by √(groups / terms). That excess need not average out over
// an output, so it is drift.
Error of_additions(const Matrix& rounding, const Matrix& terms, const Matrix& groups) {
  const Matrix excess = (groups.max(terms) / 3).sqrt() - (terms / 3).sqrt();
  return {rounding.square() * terms / 3, kDeviations * excess * rounding};
}

}  // namespace

bool is_examined(const Accumulator& accumulator, Index terms) {
  return accumulator.errs_independently && terms > kLongestShortSum;
}

Sums sums_of_product(const Matrix& a, const Operand& b, const Accumulator& accumulator,
                     const Column& terms) {
  const Index m = a.rows(), n = b.columns;
  const double u = accumulator.roundoff;
  const bool examined = is_examined(accumulator, a.cols());
  Sums sums{Matrix(m, n), Matrix(m, n)};
  Matrix swallowed(examined ? m : 0, n);
  measure_terms(
      a.data(), m, b, u,
      {sums.squares.data(), sums.magnitude.data(), examined ? swallowed.data() : nullptr});
  const Matrix counts =
      terms.size() == 0 ? Matrix::Constant(m, n, static_cast<double>(a.cols())) : across(terms, n);
  const Matrix worst = summation_drift(u, sums.magnitude, sums.squares, counts);
  if (!examined) {
    sums.error = Error::drift_only(worst);
    return sums;
  }

  // Terms repeat only where both of their factors do.
  Column of_rows(m);
  for (Index i = 0; i < m; ++i) of_rows(i) = groups_of_factor(row_of(a, i), u);
  Matrix groups = across(of_rows, n);
  for (Index j = 0; j < n && (groups.col(j) > 2 * counts.col(j)).any(); ++j) {
    const StridedValues column{b.data + j * b.column_stride, b.rows, b.row_stride};
    groups.col(j) = groups.col(j).min(groups_of_factor(column, u));
  }
  Error error = of_additions(u * (sums.magnitude + sums.squares.sqrt()), counts, groups);
  error.drift += swallowed + 2 * u * sums.magnitude;  // forming a term takes up to two roundings
  sums.error = tighter(error, worst);
  return sums;
}

Column row_sum_error(const Matrix& terms, const Accumulator& accumulator) {
  const Index m = terms.rows();
  const double u = accumulator.roundoff;
  // As a row of ones times termsᵀ, so that the rows are walked side by side.
  const Matrix ones = Matrix::Ones(1, terms.cols());
  Matrix squares(m, 1), magnitude(m, 1);
  measure_terms(ones.data(), 1, transposed(terms), u, {squares.data(), magnitude.data(), nullptr});
  const Matrix counts = row_sums((terms != 0).cast<double>());
  const Matrix worst = summation_drift(u, magnitude, squares, counts);
  if (!is_examined(accumulator, terms.cols())) return worst;

  // Swallowed terms crowd into the grid's step at zero, so they need no rule of their own here.
  const Matrix rounding = u * (magnitude + squares.sqrt());
  Matrix groups(m, 1);
  for (Index i = 0; i < m; ++i)
    groups(i) = sum_of_squared_groups(row_of(terms, i), 2 * rounding(i), rounding(i));
  return (of_additions(rounding, counts, groups).bound() + 2 * u * magnitude).min(worst);
}

Matrix unseen_sum_error(const Matrix& total, const Matrix& squares, const Matrix& terms,
                        double chance_of_equal, const Accumulator& accumulator) {
  const double u = accumulator.roundoff;
  const Matrix norm = squares.sqrt(), magnitude = total + norm;
  Matrix worst = summation_drift(u, magnitude, squares, terms);
  if (!is_examined(accumulator, std::lround(terms.maxCoeff()))) return worst;
  const Matrix groups = terms * (1 + terms * chance_of_equal);
  return (of_additions(u * (magnitude + norm), terms, groups).bound() + 2 * u * terms.sqrt() * norm)
      .min(worst);
}

Column repeats_in_rows(const Matrix& values, double u) {
  Column repeats(values.rows());
  for (Index i = 0; i < values.rows(); ++i) {
    const double count = std::max<double>((values.row(i) != 0).count(), 1);
    const double step = 2 * u * sum_of_magnitudes(row_of(values, i)) / count;
    repeats(i) = std::max(sum_of_squared_groups(row_of(values, i), step, 0) / count, 1.0);
  }
  return repeats;
}

Error carried_error(const Matrix& bound, const Matrix& shared, const Column& repeats,
                    const Operand& b) {
  const Matrix variance = product(bound.square(), b.squares()) / 3;
  const Matrix excess = kDeviations * variance.sqrt() * across(repeats.sqrt() - 1, b.columns);
  return tighter({variance, product(shared, b.magnitudes()) + excess},
                 product(bound, b.magnitudes()));
}

}  // namespace kernvet::reference
