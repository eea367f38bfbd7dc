#include "reference/ops/rmsnorm_allowance.h"

#include "reference/bounds/long_sums.h"

namespace kernvet::reference {
namespace {

// As in Llama, `normed` is rounded before gamma multiplies it. So may gamma + gamma_offset be.
double normed_roundoff(const Precision& precision) {
  return precision.roundoff() + precision.intermediate_roundoff();
}

double weight_roundoff(const RmsNormSteps& s, const Precision& precision) {
  return s.options.gamma_offset == 0 ? 0 : normed_roundoff(precision);
}

// An offset that f32 cannot hold leaves its own rounding, even where gamma cancels it.
double offset_error(const RmsNormSteps& s, const Precision& precision) {
  return precision.roundoff() * std::abs(s.options.gamma_offset);
}

}  // namespace

// Half the relative error under the root, then rsqrt's own 2 ulp.
Column relative_rstd_error(const RmsNormSteps& s, const Precision& precision) {
  const double u = precision.roundoff();
  const Matrix shares = s.normed.square() / s.x.cols();  // of mean(x²) + eps
  const Column summing = row_sum_error(shares, precision.of_plain_sums());
  const Column flushed = s.mean_square.min(precision.accumulator_underflow()) * s.rstd.square();
  return (summing + flushed + 3 * u + 3 * precision.step_roundoff()) / 2 + 4 * u +
         precision.step_roundoff();
}

Error out_error(const RmsNormSteps& s, const Precision& precision) {
  const Column relative = s.relative_rstd_error + 2 * precision.roundoff();
  return Error::drift_only(across(relative, s.x.cols()) * s.out.abs() +
                           (normed_roundoff(precision) + weight_roundoff(s, precision)) *
                               s.out.abs() +
                           s.normed.abs().min(precision.underflow()) * s.weight.abs() +
                           offset_error(s, precision) * s.normed.abs());
}

Error d_x_error(const RmsNormSteps& s, const Precision& precision) {
  const Index width = s.x.cols();
  const double u = precision.roundoff(), u_step = u + precision.step_roundoff();
  const double u_d_normed = normed_roundoff(precision) + weight_roundoff(s, precision);
  const Column& rstd = s.relative_rstd_error;
  const Matrix d_normed_floor =
      s.d_normed.abs().min(precision.underflow()) + offset_error(s, precision) * s.d_out.abs();

  const Matrix terms = s.d_normed * s.normed / width;
  const Column squares = row_sums(terms.square());
  const Column projection =
      Column(term_rounding(u_d_normed + u_step, s.projection, squares).bound()) +
      row_sum_error(terms, precision.of_plain_sums()) +
      row_sums(d_normed_floor * s.normed.abs()) / width +
      (2 * rstd + 6 * u_step) * s.projection.abs();

  // The two terms may cancel, so each keeps its own error.
  const Matrix difference = (u_d_normed + 2 * u_step) * s.d_normed.abs() + d_normed_floor +
                            s.normed.abs() * across(projection, width);
  return Error::drift_only(across(s.rstd, width) * difference +
                           across(rstd + u, width) * s.d_x.abs());
}

Error d_gamma_error(const RmsNormSteps& s, const Precision& precision) {
  const Matrix terms = s.d_out * s.normed, squares = column_sums(terms.square());
  const double rstd = terms.rows() == 0 ? 0 : s.relative_rstd_error.maxCoeff();
  // `normed` is rounded, and then each product.
  Error error = term_rounding(rstd + normed_roundoff(precision), s.d_gamma, squares);
  error += term_rounding(normed_roundoff(precision), s.d_gamma, squares);
  error.drift += row_sum_error(terms.transpose(), precision.of_plain_sums()).transpose() +
                 column_sums(s.normed.abs().min(precision.underflow()) * s.d_out.abs() +
                             terms.abs().min(precision.underflow()));
  return error;
}

}  // namespace kernvet::reference
