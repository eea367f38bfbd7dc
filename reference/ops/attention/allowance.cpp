#include "reference/ops/attention/allowance.h"

#include <algorithm>
#include <cmath>

#include "reference/bounds/long_sums.h"
#include "reference/numerics/number_format.h"

namespace kernvet::reference {
namespace {

Column finite_or_zero(const Column& values) { return values.isFinite().select(values, 0); }

// The relative rounding of P and dS as they enter a product.
double weight_roundoff(const Precision& precision) {
  return precision.intermediate_roundoff() + precision.operand_roundoff();
}

// How far p = exp(log_p) moves when its exponent is off by `error`.
double exp_error(double p, double log_p, double error) {
  if (error < 1) return p * error * (1 + error);
  return std::exp(std::min(log_p + error, 0.0));
}

// `squares` is of the terms of q kᵀ, and `summing` the error of adding them up.
Matrix scaled_dots_error(const AttentionBlock& x, const AttentionForward& f, const Matrix& squares,
                         const Matrix& summing, const Precision& precision) {
  Matrix error = summing;
  if (precision.tf32) error += term_rounding(precision.operand_roundoff(), f.dots, squares).bound();
  if (precision.rounds_scaled_q) {
    error += term_rounding(precision.intermediate_roundoff(), f.dots, squares).bound();
    error += down(row_sums(x.k.abs()).transpose(), x.q.rows()) *
             (precision.underflow() / std::max(std::abs(x.scale), kFlushedBelow));
  }
  // The scale is rounded, and so is its product with the sum.
  error += 2 * (precision.roundoff() + precision.step_roundoff()) * f.dots.abs();
  return std::abs(x.scale) * error;
}

Matrix score_error(const AttentionBlock& x, const AttentionForward& f, const Matrix& dots_error,
                   const Precision& precision) {
  const double u = precision.roundoff(), u_step = u + precision.step_roundoff();
  Matrix error = dots_error;
  if (x.softcap > 0) {
    // The slope itself moves by up to the error of tanh's argument. Kernels that build tanh from
    // exp are off by a few roundoffs of 1, however small the result.
    error = dots_error * (f.cap_slope + dots_error / x.softcap).min(1) +
            (precision.tanh_error + 3 * u_step) * f.capped.abs() + 4 * u * x.softcap;
  }
  const Matrix added = x.bias.abs() + x.alibi.abs();
  return error + (added > 0).select(2 * u_step * (added + f.capped.abs()), 0);
}

// Weights round alike if they are nearly equal, if a few dominate, or if dropout's one factor is
// rounded with them.
Column varied_rows(const AttentionBlock& x, const AttentionForward& f) {
  if ((x.dropout != 1).any()) return Column::Zero(f.p.rows());
  const Column mean = row_sums(f.p * f.capped);
  const Column spread = row_sums(f.p * (f.capped - across(mean, f.p.cols())).square());
  return (spread >= 0.1 && row_sums(f.p.square()) <= 0.5 && row_sums(f.p * f.cap_slope) >= 0.5)
      .cast<double>();
}

// The error of delta = d_out · out, apart from the relative error that is common to all of `out`.
// It covers kernels that take delta from the saved `out`, and those that take it as Σ p · d_p.
Error delta_error(const AttentionBlock& x, const AttentionForward& f, const AttentionBackward& g,
                  const ForwardErrors& e, const Matrix& d_p_error, const Precision& precision) {
  const double u_weight = weight_roundoff(precision);
  const Matrix saved_out = precision.saved_roundoff() * f.out.abs() + e.out_summing;
  const Matrix out_underflow =
      f.out.abs().min(std::max(smallest_step(precision.saved), precision.underflow()));
  const Column by_key = row_sums((f.p * g.d_p).square());

  return {(row_sums((x.d_out * saved_out).square()) + u_weight * u_weight * by_key) / 3,
          row_sums((e.p + f.p.min(precision.underflow())) * g.d_p.abs() + f.p * d_p_error) +
              row_sums(x.d_out.abs() * out_underflow) + e.weights * g.delta.abs() +
              row_sum_error(f.p * g.d_p, precision.of_products()) +
              row_sum_error(x.d_out * f.out, precision.of_products())};
}

// A share of Σ_i weight_ij · other_ic over this block's rows, whose weights are off by
// `weight_error` and then rounded.
Share share_over_rows(const AttentionBlock& x, const Matrix& total, const Matrix& all_weights,
                      const Matrix& weight_error, double rounding_variance, double common_rounding,
                      const Matrix& other) {
  const Indices& keys = x.gradient_keys;
  const Matrix weights = columns_of(all_weights, keys).transpose();
  Share share{.total = total,
              .squares = product(weights.square(), other.square()),
              .terms = across(columns_of(column_sums(x.visible), keys).transpose(), other.cols()),
              .lined_up = common_rounding * total,
              .alternating = product(weights, other * across(x.parity, other.cols()))};
  share.error = {rounding_variance * share.squares,
                 product_tn(columns_of(weight_error, keys), other.abs())};
  return share;
}

// A row's share of d_sinks passes through three roundings to the operand type: of P, of the saved
// `out` and of the sink's own weight. Over varied rows they are independent, so a block can line up
// only as far as kDeviations of its own sum. Blocks may repeat, so those do add up in full.
Column share_that_lines_up(const AttentionForward& f, const ForwardErrors& e,
                           const Precision& precision) {
  const double u = unit_roundoff(precision.saved);
  const Column of_channels = repeats_in_rows(f.out.transpose(), u);
  const double repeats = std::max(repeats_in_rows(f.p_sink.transpose(), u)(0),
                                  row_sums(of_channels.transpose())(0) / of_channels.size());
  const Column weights = e.varied * f.p_sink;
  const double total = row_sums(weights.transpose())(0);
  const double norm = std::sqrt(row_sums(weights.square().transpose())(0));
  if (!(total > 0)) return Column::Ones(weights.size());
  // Three uniform errors have the deviation of one whole error, which is a third of their bound.
  return 1 - e.varied * (1 - std::min(kDeviations / 3 * std::sqrt(repeats) * norm / total, 1.0));
}

}  // namespace

ForwardErrors forward_errors(const AttentionBlock& x, const AttentionForward& f,
                             const Precision& precision) {
  const Index m = f.p.rows(), n = f.p.cols(), width = x.v.cols();
  const double u = precision.roundoff();
  const Column lse = finite_or_zero(f.lse);
  ForwardErrors e;
  e.keys = row_sums(x.visible);
  const Accumulator accumulator = precision.of_products();
  const Sums dots = sums_of_product(x.q, transposed(x.k), accumulator);
  e.scaled_dots = scaled_dots_error(x, f, dots.squares, dots.error.bound(), precision);

  // exp's argument: a score less the row's maximum, either of which may be scaled to base 2 first.
  const Column exp_row = 2 * u * (lse.abs() + 2) + precision.exp_error;
  const Matrix exponent = (x.visible > 0)
                              .select(score_error(x, f, e.scaled_dots, precision) +
                                          2 * u * f.s.abs() + across(exp_row, n),
                                      0);
  e.p.resize(m, n);
  e.p_sink.resize(m);
  for (Index i = 0; i < m; ++i) {
    for (Index j = 0; j < n; ++j)
      e.p(i, j) = exp_error(f.p(i, j), f.s(i, j) - lse(i), exponent(i, j));
    const double sink_exponent = std::isfinite(x.sink) ? exp_row(i) + 2 * u * std::abs(x.sink) : 0;
    e.p_sink(i) = exp_error(f.p_sink(i), x.sink - lse(i), sink_exponent);
  }

  // Where exponents are off by more than 1, p's error levels off and that of lse does not.
  e.weights = (row_sums(e.p) + e.p_sink).max(row_sums(f.p * exponent));
  Matrix weights(m, n + 1);
  weights << f.p, f.p_sink;
  e.summing = row_sum_error(weights, accumulator);
  e.lse = Error::drift_only(e.weights + e.summing + 2 * u * lse.abs() + precision.step_roundoff());

  const Sums out = sums_of_product(f.p * x.dropout, as_is(x.v), accumulator, e.keys);
  e.out_summing = out.error.bound();
  e.varied = varied_rows(x, f);
  e.out = term_rounding(weight_roundoff(precision) + precision.step_roundoff(), f.out, out.squares);
  e.out += out.error;
  e.out.drift += across(e.weights + e.summing + 3 * u, width) * f.out.abs();

  const Matrix underflow = f.p.min(precision.underflow());
  if (!is_examined(accumulator, n)) {
    e.out.drift += product((e.p + underflow) * x.dropout, as_is(x.v).magnitudes());
    return e;
  }
  // Adding up q·k errs differently for each key, and so does the subtraction of the row's maximum.
  // The rounding of a scaled q is common to the row, and that of a maximum to a whole tile.
  const Matrix shared_dots =
      scaled_dots_error(x, f, dots.squares, 2 * u * dots.squares.sqrt(), precision);
  const Matrix shared_exponent =
      score_error(x, f, shared_dots, precision) + 2 * u * f.s.abs() + precision.exp_error;
  e.p_shared = (x.visible > 0).select(e.p * (shared_exponent / exponent).min(1), 0);
  e.repeats = repeats_in_rows(f.dots * x.visible, u)
                  .max(repeats_in_rows((x.visible > 0).select(f.s, 0), u));
  e.out += carried_error((e.p + underflow) * x.dropout, (e.p_shared + underflow) * x.dropout,
                         e.repeats, as_is(x.v));
  e.out.drift += across(exp_row, width) * (out.magnitude + out.squares.sqrt());
  return e;
}

BackwardErrors backward_errors(const AttentionBlock& x, const AttentionForward& f,
                               const AttentionBackward& g, const ForwardErrors& e,
                               const Precision& precision, const GradientSums& sums) {
  const Index n = f.p.cols();
  const double u = precision.roundoff(), scale = std::abs(x.scale);
  const double u_step = precision.step_roundoff(), tiny = precision.underflow();

  // P is recomputed from lse. The denominator's summing error acts on each row as a rounding does.
  const Column lse_error = e.weights + 3 * u * finite_or_zero(f.lse).abs();
  const Column from_lse = (lse_error * (1 + lse_error)).min(e.keys + 1);
  const Matrix p_error = e.p + (f.p + e.p) * across(from_lse, n) + f.p.min(tiny);
  const double u_p = weight_roundoff(precision) + u_step + e.summing.maxCoeff() + 2 * u;
  // dS is rounded in its turn, and may be built from a P that was rounded.
  const double u_ds = weight_roundoff(precision) + 2 * u_step + 3 * u;
  const double ds_variance = (u_p * u_p + u_ds * u_ds) / 3, ds_common = u_p + u_ds;

  const Accumulator accumulator = precision.of_products();
  const Sums d_weights = sums_of_product(x.d_out, transposed(x.v), accumulator);
  const Matrix d_p_summing = x.dropout * d_weights.error.bound();
  Matrix d_p_error = d_p_summing + 2 * (u + u_step) * g.d_p.abs();
  if (precision.tf32) {
    d_p_error +=
        x.dropout *
        term_rounding(precision.operand_roundoff(), g.d_weights, d_weights.squares).bound();
  }

  // An error in delta is shared by a whole row of dS, so it is carried apart from the others.
  const Error delta = delta_error(x, f, g, e, d_p_error, precision);
  const Column delta_common =
      (precision.saved_roundoff() + weight_roundoff(precision) + 2 * e.summing) * g.delta;
  const Column delta_drift = delta.drift, delta_variance = delta.variance;
  const Column variance_by_row = delta_variance + delta_common.square() / 3;

  const Matrix d_s_error = p_error * (g.d_p - across(g.delta, n)).abs() +
                           (f.p + p_error) * d_p_error +
                           p_error * across(Column(delta.bound()) + delta_common.abs(), n);
  Matrix d_dots_error = scale * d_s_error * f.cap_slope +
                        g.d_dots.abs().min(tiny * std::max(scale, 1.0));  // either side of scaling
  if (x.softcap > 0) {
    const Matrix t = f.capped.abs() / x.softcap;
    const Matrix t_error = (precision.tanh_error + u_step) * t + 4 * u +
                           e.scaled_dots / x.softcap * (f.cap_slope + e.scaled_dots / x.softcap);
    d_dots_error += scale * (g.d_s.abs() + d_s_error) * ((2 * t + t_error) * t_error + u).min(1);
  }
  const Matrix by_delta = x.scale * f.p * f.cap_slope;  // -∂ d_dots / ∂ delta

  BackwardErrors result;
  const Index width = x.q.cols();
  const Sums d_q = sums_of_product(g.d_dots, as_is(x.k), accumulator, e.keys);
  const Matrix d_q_by_delta = product(by_delta, x.k).abs();
  result.d_q = {
      ds_variance * d_q.squares + across(delta_variance, width) * d_q_by_delta.square(),
      ds_common * g.d_q.abs() + across(delta_drift + delta_common.abs(), width) * d_q_by_delta};
  result.d_q += d_q.error;
  if (is_examined(accumulator, n)) {
    // As in forward, some of dS's error differs from key to key. That of lse scales the whole row.
    const Matrix by_key =
        (e.p - e.p_shared + f.p * across(from_lse, n)) * (g.d_p - across(g.delta, n)).abs() +
        f.p * d_p_summing;
    const Column repeats = e.repeats.max(repeats_in_rows(g.d_weights * x.visible, u));
    result.d_q += carried_error(d_dots_error, (d_dots_error - scale * f.cap_slope * by_key).max(0),
                                repeats, as_is(x.k));
    result.d_q.drift += across(from_lse, width) * g.d_q.abs();
  } else {
    result.d_q.drift += product(d_dots_error, as_is(x.k).magnitudes());
  }

  result.d_v =
      share_over_rows(x, g.d_v, f.p * x.dropout, p_error * x.dropout, u_p * u_p / 3, u_p, x.d_out);
  result.d_k =
      share_over_rows(x, g.d_k, g.d_dots, d_dots_error + by_delta.abs() * across(delta_drift, n),
                      ds_variance, 0, x.q);
  const Matrix chosen_by_delta = columns_of(by_delta, x.gradient_keys).transpose();
  result.d_k.error.variance +=
      product(chosen_by_delta.square(), x.q.square() * across(variance_by_row, width));
  result.d_k.error.drift += ds_common * g.d_k.abs();

  result.d_k.lined_up += product(chosen_by_delta, x.q * across(delta_common, width));

  if (sums.has_bias) {
    result.d_bias = {.total = g.d_s,
                     .squares = g.d_s.square(),
                     .terms = x.visible,
                     .error = term_rounding(ds_common, g.d_s, g.d_s.square()),
                     .lined_up = f.p * across(delta_common, n)};
    // Summed along a row, delta's one error adds up in full: p · variance sums to the variance.
    const Matrix shared = sums.bias_spans_keys ? f.p : Matrix(f.p.square());
    result.d_bias.error.variance =
        ds_variance * g.d_s.square() + shared * across(variance_by_row, n);
    result.d_bias.error.drift += d_s_error + f.p * across(delta_drift, n) + g.d_s.abs().min(tiny);
  }

  if (!sums.has_sinks) return result;
  const double averaged_out = precision.saved_roundoff() + 2 * precision.intermediate_roundoff();
  const Column lined_up = delta_common + u_p * g.delta -
                          (1 - share_that_lines_up(f, e, precision)) * averaged_out * g.delta;
  const Column p_sink_error = e.p_sink + (f.p_sink + e.p_sink) * from_lse + f.p_sink.min(tiny);
  result.d_sink = {
      .total = g.d_sink,
      .squares = g.d_sink.square(),
      .terms = Column::Ones(g.d_sink.size()),
      .error = {f.p_sink.square() * variance_by_row + (u_p * g.d_sink).square() / 3,
                p_sink_error * g.delta.abs() + (f.p_sink + p_sink_error) * delta_drift},
      .lined_up = f.p_sink * lined_up};
  return result;
}

Share head_rounding(const Matrix& total, const Precision& precision) {
  const double u = precision.intermediate_roundoff();
  const Matrix nothing = Matrix::Zero(total.rows(), total.cols());
  return {.total = nothing,
          .squares = nothing,
          .terms = nothing,
          .error = {(u * total).square() / 3, total.abs().min(precision.underflow())},
          .lined_up = u * total};
}

}  // namespace kernvet::reference
