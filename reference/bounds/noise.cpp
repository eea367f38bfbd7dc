#include "reference/bounds/noise.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "reference/numerics/matrix.h"
#include "reference/numerics/number_format.h"
#include "reference/numerics/philox.h"

namespace kernvet::reference {
namespace {

// A small case has few elements to pool its estimates over, and can afford more reruns instead.
Index reruns_for(const Expectations& clean) {
  constexpr Index kFewest = 8, kMost = 64, kElementsInAll = Index{1} << 16;
  Index elements = 1;
  for (const auto& [name, expected] : clean) elements += expected.value.elements();
  return std::clamp(kElementsInAll / elements, kFewest, kMost);
}

double sign_of(std::uint32_t bits) { return bits % 2 == 0 ? 1 : -1; }

// A few reruns estimate one element's variance poorly, so the larger of its row's and its column's
// average stands in for an estimate that came out low.
Matrix pooled(const Matrix& variance) {
  if (variance.size() == 0) return variance;
  const Matrix usable = variance.isFinite().select(variance, 0);
  return usable.max(across(row_sums(usable) / usable.cols(), usable.cols()))
      .max(down(column_sums(usable) / usable.rows(), usable.rows()));
}

}  // namespace

Tensor Noise::carry(const Expected& expected, const TensorView& stored) {
  Tensor carried = converted(stored ? stored : expected.value, DType::f64);
  ++stage_;
  if (seed_ == 0) return carried;
  // Even a stored stage is rounded: a fused kernel goes on from the value before that rounding.
  // Drift charges a rounding u·|value|, which half an ulp reaches only at the bottom of a binade.
  // Over a whole binade, its mean square is 3 / (8 ln 2) of that bound's.
  constexpr double kOverABinade = 3 / (8 * std::numbers::ln2);
  // It also adds up its roundings' bounds, where their squares should add. It may be one rounding
  // to a narrow type, but without such a type every stage's holds at least three.
  const double roundings = precision_.intermediate_roundoff() > 0 || precision_.tf32 ? 1 : 3;
  const double common = sign_of(philox({0, 0, stage_, 1}, {seed_, 0})[0]);
  for (Index i = 0, count = carried.elements(); i < count; ++i) {
    double& value = carried.as<double>()[i];
    const double rounding = std::min(spacing_at(precision_.saved, value) / 2, std::abs(value));
    const double drift = stored ? 0 : expected.drift.as<double>()[i];
    const double variance = stored ? 0 : expected.variance.as<double>()[i];
    // Bounds enter as the deviation of a uniform error. Equal values round alike, so the value
    // picks the sign. kDeviations of the common part make one whole error in the same direction.
    const double deviation =
        std::sqrt(variance + (rounding * rounding + kOverABinade * drift * drift / roundings) / 3);
    const auto key = std::bit_cast<std::uint32_t>(static_cast<float>(value));
    const auto bits = philox({key, 0, stage_, 0}, {seed_, 0});
    value += sign_of(bits[0]) * deviation +
             common * std::copysign(rounding + drift, value) / kDeviations;
  }
  return carried;
}

Residual Noise::carry(const TensorView& base, const Expected& branch, const Expected& sum,
                      const TensorView& stored) {
  if (stored) return {carry(sum, stored), converted(stored, DType::f64)};
  const Tensor skip = tensor_of(base.shape, load(base) + load(carry(branch, {})));
  return {carry(sum, skip), skip};
}

Expectations with_spread(const Precision& precision,
                         const std::function<Expectations(Noise&)>& run) {
  Noise none(precision, 0);
  Expectations clean = run(none);
  if (precision.values_only) return clean;
  std::map<std::string, Matrix> squares;
  const Index reruns = reruns_for(clean);
  for (std::uint32_t seed = 1; seed <= reruns; ++seed) {
    Noise noise(precision, seed);
    for (const auto& [name, noisy] : run(noise)) {
      const Matrix square = (load(noisy.value) - load(clean.at(name).value)).square();
      squares[name] = seed == 1 ? square : Matrix(squares[name] + square);
    }
  }
  // A mean square of n reruns is off by about √(2/n) of itself, and is raised by twice that.
  const auto n = static_cast<double>(reruns);
  const double to_variance = (1 + 2 * std::sqrt(2 / n)) / n;
  for (auto& [name, expected] : clean) {
    store(expected.variance, load(expected.variance) + pooled(squares[name] * to_variance));
    expected.rounds_independently = false;  // one rounding early on reaches every element
  }
  return clean;
}

Expected plus(const TensorView& a, const Expected& b, const Precision& precision) {
  const Matrix first = load(a), second = load(b.value);
  const Shape& shape = b.value.shape;
  const Matrix rounding = unit_roundoff(precision.saved) * second.abs() +
                          second.abs().min(smallest_step(precision.saved)) +
                          precision.roundoff() * (first.abs() + second.abs());
  return {tensor_of(shape, first + second), b.variance, tensor_of(shape, load(b.drift) + rounding)};
}

Expected plus(const Residual& a, const Expected& b, const Precision& precision) {
  Expected sum = plus(a.skip, b, precision);
  const Matrix skip = load(a.skip).abs();
  store(sum.drift, load(sum.drift) + unit_roundoff(precision.saved) * skip +
                       skip.min(smallest_step(precision.saved) / 2));
  return sum;
}

}  // namespace kernvet::reference
