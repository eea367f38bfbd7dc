#include "reference/ops/swiglu_allowance.h"

namespace kernvet::reference {
namespace {

// exp's argument is scaled to base 2 and rounded; then come exp, an addition and a division of
// 2 ulp. Far below zero exp overflows or flushes, and the sigmoid is 0.
Matrix sigmoid_error(const SwiGluSteps& s, const Precision& precision) {
  const double u = precision.roundoff();
  const Matrix from_exp = (2 * u * s.gate.abs() + precision.exp_error).min(1) * s.complement;
  const double underflow =
      precision.rounds_scores ? precision.underflow() : precision.accumulator_underflow();
  return s.sigmoid * (from_exp + 5 * u + precision.step_roundoff()) + s.sigmoid.min(underflow);
}

}  // namespace

// silu may be rounded to the operand type before it multiplies.
Error silu_product_error(const SwiGluSteps& s, const Matrix& factor, const Precision& precision) {
  const double rounding = 2 * precision.roundoff() + precision.intermediate_roundoff();
  return Error::drift_only(factor.abs() *
                           (s.gate.abs() * sigmoid_error(s, precision) + rounding * s.silu.abs() +
                            s.silu.abs().min(precision.underflow())));
}

// 1 - sigmoid carries the sigmoid's absolute error, and the slope's two terms cancel near -1.28.
// d_out · up may be rounded to the operand type.
Error d_gate_error(const SwiGluSteps& s, const Precision& precision) {
  const double u = precision.roundoff(), u_step = u + precision.step_roundoff();
  const Matrix magnitude = 1 + s.gate.abs() * s.complement, d_silu = (s.d_out * s.up).abs();
  const Matrix slope_error =
      sigmoid_error(s, precision) * (magnitude + s.silu.abs()) + 3 * u_step * s.sigmoid * magnitude;
  const Matrix d_silu_error =
      (2 * u + precision.intermediate_roundoff()) * d_silu + d_silu.min(precision.underflow());
  return Error::drift_only(d_silu * slope_error + d_silu_error * s.slope.abs());
}

}  // namespace kernvet::reference
