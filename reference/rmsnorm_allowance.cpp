#include "reference/rmsnorm_allowance.h"

namespace kernvet::reference {
namespace {

// Half the relative error under the root, then rsqrt's own 2 ulp.
Column relative_rstd_error(const RmsNormSteps& s, const Precision& precision) {
  const Index width = s.x.cols();
  const double u = precision.roundoff();
  const Matrix shares = s.normed.square() / width;  // of mean(x²) + eps
  const Column summing = summation_drift(u, row_sums(shares), row_sums(shares.square()), width);
  const Column flushed = s.mean_square.min(precision.accumulator_underflow()) * s.rstd.square();
  return (summing + flushed + 3 * u + 3 * precision.step_roundoff()) / 2 + 4 * u +
         precision.step_roundoff();
}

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

Error rstd_error(const RmsNormSteps& s, const Precision& precision) {
  return Error::drift_only(relative_rstd_error(s, precision) * s.rstd);
}

Error out_error(const RmsNormSteps& s, const Precision& precision) {
  const Column relative = relative_rstd_error(s, precision) + 2 * precision.roundoff();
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
  const Column rstd = relative_rstd_error(s, precision);
  const Matrix d_normed_floor =
      s.d_normed.abs().min(precision.underflow()) + offset_error(s, precision) * s.d_out.abs();

  const Column squares = row_sums((s.d_normed * s.normed / width).square());
  const Column projection =
      Column(term_rounding(u_d_normed + u_step, s.projection, squares).bound()) +
      Column(summation_drift(u, s.projection, squares, width)) +
      row_sums(d_normed_floor * s.normed.abs()) / width +
      (2 * rstd + 6 * u_step) * s.projection.abs();

  // The two terms may cancel, so each keeps its own error.
  const Matrix difference = (u_d_normed + 2 * u_step) * s.d_normed.abs() + d_normed_floor +
                            s.normed.abs() * across(projection, width);
  return Error::drift_only(across(s.rstd, width) * difference +
                           across(rstd + u, width) * s.d_x.abs());
}

Error d_gamma_error(const RmsNormSteps& s, const Precision& precision) {
  const Index rows = s.x.rows();
  const Matrix terms = s.d_out * s.normed, squares = column_sums(terms.square());
  const double rstd = rows == 0 ? 0 : relative_rstd_error(s, precision).maxCoeff();
  // `normed` is rounded, and then each product.
  Error error = term_rounding(rstd + normed_roundoff(precision), s.d_gamma, squares);
  const Error products = term_rounding(normed_roundoff(precision), s.d_gamma, squares);
  error.variance += products.variance;
  error.drift += products.drift +
                 summation_drift(precision.roundoff(),
                                 summed_magnitude(Matrix::Ones(1, rows), terms), squares, rows) +
                 column_sums(s.normed.abs().min(precision.underflow()) * s.d_out.abs() +
                             terms.abs().min(precision.underflow()));
  return error;
}

}  // namespace kernvet::reference
