#include "reference/ops/rope_allowance.h"

#include <cmath>

#include "reference/numerics/number_format.h"

namespace kernvet::reference {
namespace {

// The absolute error of a computed cos or sin.
Matrix trig_error(const RopeAngles& angles, const Precision& precision) {
  const Index pairs = angles.angle.cols();
  if (angles.from_tables) return Matrix::Zero(angles.angle.rows(), pairs);
  // In float64 the reference's angle is rounded as much as the kernel's.
  const double u_angle =
      unit_roundoff(precision.rope_angles) * (precision.rope_angles == DType::f64 ? 2 : 1);
  // The position, theta, pow (2 ulp), a reciprocal and a product are rounded. So is the exponent,
  // twice, and ln(theta) magnifies that.
  Matrix roundings(1, pairs);
  for (Index i = 0; i < pairs; ++i) {
    roundings(0, i) = 8 + 2 * std::abs(std::log(angles.theta)) * static_cast<double>(i) /
                              static_cast<double>(pairs);
  }
  const Matrix from_angle = u_angle * down(roundings, angles.angle.rows()) * angles.angle.abs();
  return from_angle.min(2) + 4 * precision.roundoff();
}

}  // namespace

// cos and sin may be rounded to the operand type, and so may each product.
Error rotation_error(const RopeAngles& angles, const Matrix& with_cos, const Matrix& with_sin,
                     const Precision& precision) {
  const Matrix first = (with_cos * angles.cos).abs(), second = (with_sin * angles.sin).abs();
  const double rounding = 3 * precision.roundoff() + 2 * precision.intermediate_roundoff();
  const double tiny = precision.underflow();
  const Matrix trig = trig_error(angles, precision);
  return Error::drift_only(rounding * (first + second) + first.min(tiny) + second.min(tiny) +
                           with_cos.abs() * (trig + angles.cos.abs().min(tiny)) +
                           with_sin.abs() * (trig + angles.sin.abs().min(tiny)));
}

}  // namespace kernvet::reference
