#include "reference/ops/attention/allowance.h"

#include <algorithm>
#include <cmath>

#include "reference/bounds/bounded.h"
#include "reference/bounds/long_sums.h"
#include "reference/numerics/number_format.h"

namespace kernvet::reference {
namespace {

// How many roundings each step takes.
constexpr double kScaling = 2;       // a factor is rounded, and so is its product
constexpr double kSoftcapSteps = 3;  // the division by the cap, tanh's result, and the product
constexpr double kAddedTerms = 2;    // bias and ALiBi are each added to the score
constexpr double kNormalizing = 3;   // the reciprocal of the sum, its product, and dropout's factor
constexpr double kLogAndAdd = 2;     // lse = maximum + log(sum)
constexpr double kSavedLse = 3;      // those two, and storing it
constexpr double kSubtractAndExp = 2;  // P = exp(score - lse), beyond exp's own error
constexpr double kStepsOfDs = 3;       // dS = P · (dP - delta) · scale
constexpr double kEagerStepsOfDs = 2;  // the first two of those are stored
// How far a tile's running maximum is taken to be from lse, in the rescaling of a partial sum.
constexpr double kMaximumFromLse = 2;
// An error that is uniform within ±e has the variance e² over this.
constexpr double kUniform = 3;

Column finite_or_zero(const Column& values) { return values.isFinite().select(values, 0); }

Error no_error(const Matrix& like) {
  return Error::drift_only(Matrix::Zero(like.rows(), like.cols()));
}

Share exact_share(const Matrix& total) {
  const Error none = no_error(total);
  return {.total = total,
          .squares = none.drift,
          .terms = none.drift,
          .error = none,
          .lined_up = none.drift};
}

// The relative rounding of P and dS as they enter a product, with that of a dequantized v.
double weight_roundoff(const Precision& precision) {
  return (precision.rounds_cache ? 2 : 1) * precision.intermediate_roundoff() +
         precision.operand_roundoff();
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
  if (precision.rounds_cache) {
    error += term_rounding(precision.intermediate_roundoff(), f.dots, squares).bound();
    error += across(Column(row_sums(x.q.abs())), x.k.rows()) * precision.underflow();
  }
  // The scale is rounded, and so is its product with the sum.
  error += kScaling * (precision.roundoff() + precision.step_roundoff()) * f.dots.abs();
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
            (precision.tanh_error + kSoftcapSteps * u_step) * f.capped.abs() +
            kTwoUlp * u * x.softcap;
  }
  const Matrix added = x.bias.abs() + x.alibi.abs();
  return error + (added > 0).select(kAddedTerms * u_step * (added + f.capped.abs()), 0);
}

// Weights round alike if they are nearly equal, if a few dominate, or if dropout's one factor is
// rounded with them. A row is varied if its scores spread, its weight is not on one or two keys,
// and the soft-cap has not flattened it.
Column varied_rows(const AttentionBlock& x, const AttentionForward& f) {
  constexpr double kLeastScoreVariance = 0.1, kHalf = 0.5;
  if ((x.dropout != 1).any()) return Column::Zero(f.p.rows());
  const Column mean = row_sums(f.p * f.capped);
  const Column spread = row_sums(f.p * (f.capped - across(mean, f.p.cols())).square());
  const Column concentration = row_sums(f.p.square()), slope = row_sums(f.p * f.cap_slope);
  return (spread >= kLeastScoreVariance && concentration <= kHalf && slope >= kHalf).cast<double>();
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

  return {(row_sums((x.d_out * saved_out).square()) + u_weight * u_weight * by_key) / kUniform,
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
  if (precision.values_only) {
    return {.keys = row_sums(x.visible),
            .out = no_error(f.out),
            .lse = no_error(f.lse),
            .varied = Column::Zero(m)};
  }
  const double u = precision.roundoff();
  const Column lse = finite_or_zero(f.lse);
  ForwardErrors e;
  e.keys = row_sums(x.visible);
  const Accumulator accumulator = precision.of_products();
  const Sums dots = sums_of_product(x.q, transposed(x.k), accumulator);
  e.scaled_dots = scaled_dots_error(x, f, dots.squares, dots.error.bound(), precision);

  // exp's argument: a score less the row's maximum, either of which may be scaled to base 2 first.
  const Column exp_argument_error =
      kScaling * u * (lse.abs() + kMaximumFromLse) + precision.exp_error;
  const Matrix exponent = (x.visible > 0)
                              .select(score_error(x, f, e.scaled_dots, precision) +
                                          kScaling * u * f.s.abs() + across(exp_argument_error, n),
                                      0);
  e.p.resize(m, n);
  e.p_sink.resize(m);
  for (Index i = 0; i < m; ++i) {
    for (Index j = 0; j < n; ++j)
      e.p(i, j) = exp_error(f.p(i, j), f.s(i, j) - lse(i), exponent(i, j));
    const double sink_exponent =
        std::isfinite(x.sink) ? exp_argument_error(i) + kScaling * u * std::abs(x.sink) : 0;
    e.p_sink(i) = exp_error(f.p_sink(i), x.sink - lse(i), sink_exponent);
  }

  // Where exponents are off by more than 1, p's error levels off and that of lse does not.
  e.weights = (row_sums(e.p) + e.p_sink).max(row_sums(f.p * exponent));
  Matrix weights(m, n + 1);
  weights << f.p, f.p_sink;
  e.summing = row_sum_error(weights, accumulator);
  e.lse = Error::drift_only(e.weights + e.summing + kLogAndAdd * u * lse.abs() +
                            precision.step_roundoff());

  const Sums out = sums_of_product(f.p * x.dropout, as_is(x.v), accumulator, e.keys);
  e.out_summing = out.error.bound();
  e.varied = varied_rows(x, f);
  e.out = term_rounding(weight_roundoff(precision) + precision.step_roundoff(), f.out, out.squares);
  e.out += out.error;
  e.out.drift += across(e.weights + e.summing + kNormalizing * u, width) * f.out.abs();

  const Matrix underflow = f.p.min(precision.underflow());
  if (!is_examined(accumulator, n)) {
    e.out.drift += product((e.p + underflow) * x.dropout, as_is(x.v).magnitudes());
    return e;
  }
  // Adding up q·k errs differently for each key, and so does the subtraction of the row's maximum.
  // The rounding of a scaled q is common to the row, and that of a maximum to a whole tile.
  const Matrix shared_dots =
      scaled_dots_error(x, f, dots.squares, kScaling * u * dots.squares.sqrt(), precision);
  const Matrix shared_exponent =
      score_error(x, f, shared_dots, precision) + kScaling * u * f.s.abs() + precision.exp_error;
  e.p_shared = (x.visible > 0).select(e.p * (shared_exponent / exponent).min(1), 0);
  e.repeats = repeats_in_rows(f.dots * x.visible, u)
                  .max(repeats_in_rows((x.visible > 0).select(f.s, 0), u));
  e.out += carried_error((e.p + underflow) * x.dropout, (e.p_shared + underflow) * x.dropout,
                         e.repeats, as_is(x.v));
  e.out.drift += across(exp_argument_error, width) * (out.magnitude + out.squares.sqrt());
  return e;
}

BackwardErrors backward_errors(const AttentionBlock& x, const AttentionForward& f,
                               const AttentionBackward& g, const ForwardErrors& e,
                               const Precision& precision, const GradientSums& sums) {
  if (precision.values_only) {
    return {no_error(g.d_q), exact_share(g.d_k), exact_share(g.d_v), exact_share(g.d_s),
            exact_share(g.d_sink)};
  }
  const Index n = f.p.cols();
  const double u = precision.roundoff(), scale = std::abs(x.scale);
  const double u_step = precision.step_roundoff(), underflow_step = precision.underflow();

  // P is recomputed from lse. The denominator's summing error acts on each row as a rounding does.
  const Column lse_error = e.weights + kSavedLse * u * finite_or_zero(f.lse).abs();
  const Column relative_lse_effect = (lse_error * (1 + lse_error)).min(e.keys + 1);
  const Matrix p_error =
      e.p + (f.p + e.p) * across(relative_lse_effect, n) + f.p.min(underflow_step);
  const double p_roundoff =
      weight_roundoff(precision) + u_step + e.summing.maxCoeff() + kSubtractAndExp * u;
  // dS is rounded in its turn, and may be built from a P that was rounded.
  const double ds_roundoff = weight_roundoff(precision) + kEagerStepsOfDs * u_step + kStepsOfDs * u;
  const double ds_variance = (p_roundoff * p_roundoff + ds_roundoff * ds_roundoff) / kUniform,
               ds_common = p_roundoff + ds_roundoff;

  const Accumulator accumulator = precision.of_products();
  const Sums d_weights = sums_of_product(x.d_out, transposed(x.v), accumulator);
  const Matrix d_p_summing = x.dropout * d_weights.error.bound();
  Matrix d_p_error = d_p_summing + kScaling * (u + u_step) * g.d_p.abs();
  if (precision.rounds_d_p) {
    // Dropout's factor may come after the rounding, and is then rounded in its turn.
    const double roundings = (x.dropout != 1).any() ? 2 : 1;
    d_p_error += roundings * precision.intermediate_roundoff() * g.d_p.abs() +
                 g.d_p.abs().min(x.dropout * underflow_step);
  }
  if (precision.tf32) {
    d_p_error +=
        x.dropout *
        term_rounding(precision.operand_roundoff(), g.d_weights, d_weights.squares).bound();
  }

  // An error in delta is shared by a whole row of dS, so it is carried apart from the others.
  const Error delta = delta_error(x, f, g, e, d_p_error, precision);
  // The saved `out` or P is rounded, and the denominator is in both P and delta.
  const Column delta_common =
      (precision.saved_roundoff() + weight_roundoff(precision) + 2 * e.summing) * g.delta;
  const Column delta_drift = delta.drift, delta_variance = delta.variance;
  const Column variance_by_row = delta_variance + delta_common.square() / kUniform;

  // dS = P · (dP - delta): each factor's error times the other.
  const Matrix d_s_error = p_error * (g.d_p - across(g.delta, n)).abs() +
                           (f.p + p_error) * d_p_error +
                           p_error * across(Column(delta.bound()) + delta_common.abs(), n);
  Matrix d_dots_error =
      scale * d_s_error * f.cap_slope +
      g.d_dots.abs().min(underflow_step * std::max(scale, 1.0));  // either side of scaling
  if (x.softcap > 0) {
    // The soft-cap's slope is 1 - t², where t = tanh(score / cap).
    const Matrix t = f.capped.abs() / x.softcap;
    const Matrix t_error = (precision.tanh_error + u_step) * t + kTwoUlp * u +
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
    const Matrix by_key = (e.p - e.p_shared + f.p * across(relative_lse_effect, n)) *
                              (g.d_p - across(g.delta, n)).abs() +
                          f.p * d_p_summing;
    const Column repeats = e.repeats.max(repeats_in_rows(g.d_weights * x.visible, u));
    result.d_q += carried_error(d_dots_error, (d_dots_error - scale * f.cap_slope * by_key).max(0),
                                repeats, as_is(x.k));
    result.d_q.drift += across(relative_lse_effect, width) * g.d_q.abs();
  } else {
    result.d_q.drift += product(d_dots_error, as_is(x.k).magnitudes());
  }

  result.d_v = share_over_rows(x, g.d_v, f.p * x.dropout, p_error * x.dropout,
                               p_roundoff * p_roundoff / kUniform, p_roundoff, x.d_out);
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
    result.d_bias.error.drift +=
        d_s_error + f.p * across(delta_drift, n) + g.d_s.abs().min(underflow_step);
  }

  if (!sums.has_sinks) return result;
  // Of delta_common and p_roundoff, the three roundings that share_that_lines_up describes.
  const double averaged_out = precision.saved_roundoff() + 2 * precision.intermediate_roundoff();
  const Column lined_up = delta_common + p_roundoff * g.delta -
                          (1 - share_that_lines_up(f, e, precision)) * averaged_out * g.delta;
  const Column p_sink_error =
      e.p_sink + (f.p_sink + e.p_sink) * relative_lse_effect + f.p_sink.min(underflow_step);
  result.d_sink = {
      .total = g.d_sink,
      .squares = g.d_sink.square(),
      .terms = Column::Ones(g.d_sink.size()),
      .error = {f.p_sink.square() * variance_by_row + (p_roundoff * g.d_sink).square() / kUniform,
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
          .error = {(u * total).square() / kUniform, total.abs().min(precision.underflow())},
          .lined_up = u * total};
}

}  // namespace kernvet::reference
