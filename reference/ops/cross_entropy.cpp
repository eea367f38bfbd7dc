// z = softcap · tanh(logits / softcap)      lse = log Σ exp z      p = exp(z - lse)
// loss = lse - (1 - ε) · z[target] - ε · mean(z) + z_loss · lse²
// d_z = (p · (1 + 2 · z_loss · lse) - (1 - ε) · onehot(target) - ε / V) · weight
//
// A row's weight is d_out, over the number of kept rows for a mean. An ignored row's is 0.
#include "reference/ops/cross_entropy.h"

#include <algorithm>
#include <cmath>
#include <memory>

#include "reference/bounds/every_row.h"
#include "reference/bounds/long_sums.h"
#include "reference/numerics/number_format.h"

namespace kernvet::reference {
namespace softmax_loss {
namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
// Of log₂e, of its product with a logit, and of the subtraction; in either order.
constexpr double kRoundingsBeforeExp = 3;

struct Problem {
  CrossEntropyArgs args;
  std::vector<double> targets, d_out;
  Index kept = 0;

  explicit Problem(const CrossEntropyArgs& given)
      : args(given),
        targets(read_all(given.target)),
        d_out(given.d_out ? read_all(given.d_out) : std::vector<double>()) {
    for (Index row = 0; row < std::ssize(targets); ++row) kept += is_kept(row) ? 1 : 0;
  }

  bool is_kept(Index row) const {
    return targets[row] != static_cast<double>(args.options.ignore_index);
  }
  Index target(Index row) const { return is_kept(row) ? static_cast<Index>(targets[row]) : 0; }
  double divisor() const {
    return args.options.reduction == Reduction::mean ? static_cast<double>(std::max<Index>(kept, 1))
                                                     : 1;
  }
  double weight(Index row) const {
    return d_out[args.options.reduction == Reduction::none ? row : 0] / divisor();
  }
};

// The size of each finite value. A logit of -inf has no weight, and so passes on no error.
Matrix finite_size(const Matrix& a) { return a.isFinite().select(a.abs(), 0); }

struct Softmax {
  Matrix tanh, tanh_error;  // only with a soft-cap
  Matrix z, z_error, p;
  Column lse, lse_error;
};

void cap(Softmax& row, double softcap, const Precision& precision) {
  constexpr double kDivisionAndProduct = kTwoUlp + 2 * kOneRounding;  // and softcap's own rounding
  const double u = precision.roundoff(), step = precision.step_roundoff();
  row.tanh = (row.z / softcap).unaryExpr([](double x) { return std::tanh(x); });
  row.tanh_error =
      (precision.tanh_error + kDivisionAndProduct * u + 2 * step) * row.tanh.abs() + kTwoUlp * u;
  row.z = softcap * row.tanh;
  row.z_error = softcap * row.tanh_error + step * row.z.abs();
}

// A running sum is scaled again whenever a later logit raises the maximum, and when two partial
// sums merge. Returns how often that happens to the average term.
double rescalings(const Softmax& of, Index row) {
  double largest = -kInfinity, weight_so_far = 0, count = 0;
  for (Index column = 0; column < of.z.cols(); ++column) {
    count += of.z(row, column) > largest ? weight_so_far : 0;
    largest = std::max(largest, of.z(row, column));
    weight_so_far += of.p(row, column);
  }
  return count + std::log2(static_cast<double>(of.z.cols()));
}

Softmax softmax_of(const Problem& problem, const Indices& rows, const Precision& precision) {
  Softmax row{.z = load(problem.args.logits, rows)};
  row.z_error = Matrix::Zero(row.z.rows(), row.z.cols());
  if (problem.args.options.softcap > 0) cap(row, problem.args.options.softcap, precision);
  const Column largest = row.z.rowwise().maxCoeff();
  row.p = exp_of(row.z.colwise() - largest);
  const Column sum = row_sums(row.p), log_sum = sum.unaryExpr([](double x) { return std::log(x); });
  row.p.colwise() /= sum;
  row.lse = largest + log_sum;
  row.lse_error = Column::Zero(row.lse.size());
  if (precision.values_only) return row;

  // A relative error of the sum is an absolute one of its logarithm.
  const double u = precision.roundoff(), of_exp = precision.exp_error + u;
  const Matrix of_argument =
      row.z_error + kRoundingsBeforeExp * u * (finite_size(row.z).colwise() + largest.abs());
  const Column of_terms = row_sums(row.p * (exp_of(of_argument.min(1)) - 1))
                              .max((of_argument >= 1).select(of_argument, 0).rowwise().maxCoeff());
  const Column of_log = precision.exp_error * log_sum.max(1) + 2 * u * log_sum;
  row.lse_error = of_terms + of_exp + row_sum_error(row.p, precision.of_plain_sums()) + of_log +
                  2 * u * row.lse.abs();
  // An eager kernel rounds each difference, each exponential, their sum and its logarithm.
  row.lse_error +=
      precision.step_roundoff() *
      (row_sums(row.p * finite_size(row.z.colwise() - largest)) + 2 + log_sum + row.lse.abs());
  for (Index r = 0; r < row.lse.size(); ++r) row.lse_error(r) += of_exp * rescalings(row, r);
  return row;
}

Bounded column(const Column& value, const Column& error, const Precision& precision) {
  return within(across(value, 1), across(error, 1), precision);
}

// An option, which the kernel holds in the accumulator's type, and may have worked out there.
Bounded option(double value, const Bounded& like) {
  Bounded held =
      within(Matrix::Constant(like.value.rows(), like.value.cols(), value),
             Matrix::Constant(like.value.rows(), like.value.cols(),
                              value == 0 ? 0 : like.precision->roundoff() * std::abs(value)),
             *like.precision);
  held.is_step = false;
  return held;
}

void clear_ignored(const Problem& problem, const Indices& rows, Bounded& a) {
  for (Index r = 0; r < std::ssize(rows); ++r) {
    if (problem.is_kept(rows[r])) continue;
    a.value.row(r) = 0;
    a.absolute.row(r) = 0;
    a.of_row(r) = 0;
  }
}

// Kernels subtract in f32, and may round the log-probabilities, and then each row's loss.
Bounded losses(const Problem& problem, const Indices& rows, const Softmax& row,
               const Precision& precision) {
  const CrossEntropyOptions& options = problem.args.options;
  const double u = precision.roundoff(), smoothing = options.label_smoothing;
  Column chosen(row.lse.size()), chosen_error = chosen;
  for (Index r = 0; r < chosen.size(); ++r) {
    chosen(r) = row.z(r, problem.target(rows[r]));
    chosen_error(r) = row.z_error(r, problem.target(rows[r]));
  }
  const auto lse_less = [&](const Column& z, const Column& error) {
    return may_round(
        column(row.lse - z, row.lse_error + error + 2 * u * (row.lse.abs() + z.abs()), precision));
  };
  Bounded loss = lse_less(chosen, chosen_error);
  if (smoothing > 0) {
    // The logits may be summed as they are, or as log-probabilities.
    const auto width = static_cast<double>(row.z.cols());
    const Column summing =
        precision.values_only
            ? Column(0 * row.lse)
            : Column(row_sum_error(row.z / width, precision.of_plain_sums()) +
                     row_sum_error((row.z.colwise() - row.lse) / width, precision.of_plain_sums()) +
                     row_sums(row.z_error + 2 * u * row.z.abs()) / width);
    const Bounded uniform = lse_less(row_sums(row.z) / width, summing);
    loss = may_round(may_round(option(1 - smoothing, loss) * loss) +
                     may_round(option(smoothing, loss) * may_round(uniform)));
  }
  if (options.z_loss > 0) {
    const Bounded lse = column(row.lse, row.lse_error, precision);
    loss = may_round(loss + option(options.z_loss, lse) * lse * lse);
  }
  clear_ignored(problem, rows, loss);
  return loss;
}

// A kernel may round d_out to the operand type, and then its quotient. Every element shares those
// two roundings, so they are taken as they fall, and count towards a bias.
double error_of_weight(double weight, double divisor, const Precision& precision) {
  const double d_out = round_to(precision.intermediate, weight * divisor);
  double error = 0;
  for (const double quotient : {d_out / divisor, weight})
    error = std::max({error, std::abs(quotient - weight),
                      std::abs(round_to(precision.intermediate, quotient) - weight)});
  return error + kTwoUlp * precision.roundoff() * std::abs(weight);
}

// A kernel may round d_z, before or after the division, and round again once it is weighted. Those
// errors do not average out if d_z crowds on a few values, as in flat rows, or if the weight is
// near a power of two. So they are taken as they fall. Returns, in ulps, how far their mean exceeds
// that of rounding once, or their spread that of two uniform errors.
double skew_of_rounding_twice(const Problem& problem, const Indices& rows, const Matrix& d_z,
                              DType type) {
  double largest = 0;
  for (const double divisor : {1.0, problem.divisor()}) {
    double bias = 0, squares = 0, count = 0;
    for (Index r = 0; r < d_z.rows(); ++r) {
      const double weight = problem.is_kept(rows[r]) ? problem.weight(rows[r]) : 0;
      for (const double value : d_z.row(r)) {
        const double exact = value * weight, once = round_to(type, exact);
        const double twice = round_to(type, round_to(type, value / divisor) * divisor * weight);
        if (once == 0 || !std::isfinite(once + twice)) continue;
        const double ulp = spacing_at(type, exact);
        const double uniform = std::pow(unit_roundoff(type) * exact / ulp, 2) / 3 + 1.0 / 12;
        bias += (std::abs(twice) - std::abs(once)) / ulp;
        squares += std::pow((twice - exact) / ulp, 2) - uniform;
        ++count;
      }
    }
    if (count == 0) continue;
    largest =
        std::max({largest, std::abs(bias / count), std::sqrt(std::max(squares, 0.0) / count)});
  }
  return largest;
}

Bounded gradients(const Problem& problem, const Indices& rows, const Softmax& row,
                  const Precision& precision) {
  const CrossEntropyOptions& options = problem.args.options;
  const Index width = row.z.cols();
  const double u = precision.roundoff(), smoothing = options.label_smoothing;
  // An eager kernel takes p from log-probabilities that it has rounded.
  const Matrix of_argument =
      (row.z_error + kRoundingsBeforeExp * u * (finite_size(row.z).colwise() + row.lse.abs()) +
       precision.step_roundoff() * finite_size(row.z.colwise() - row.lse))
          .colwise() +
      row.lse_error;
  const Matrix most = exp_of((row.z.colwise() - row.lse) + of_argument) * (1 + precision.exp_error);
  Bounded p = within(row.p, most - row.p + row.p.min(precision.accumulator_underflow()), precision);
  if (options.z_loss > 0) {
    const Bounded lse = column(row.lse, row.lse_error, precision);
    p = p + p * across(option(2 * options.z_loss, lse) * lse, width);
  }
  Matrix wanted = Matrix::Constant(p.value.rows(), width, smoothing / static_cast<double>(width));
  Column weight(p.value.rows()), weight_error = weight;
  for (Index r = 0; r < weight.size(); ++r) {
    wanted(r, problem.target(rows[r])) += 1 - smoothing;
    weight(r) = problem.weight(rows[r]);
    weight_error(r) = error_of_weight(weight(r), problem.divisor(), precision);
  }
  // Autograd multiplies p by the sum of these, which is 1 but for its roundings.
  if (smoothing > 0 && !precision.values_only)
    p.absolute += row.p.colwise() * row_sum_error(wanted, precision.of_plain_sums());
  // Each term may be weighted before they are subtracted.
  Bounded d_z =
      with_more_steps(p, 1) -
      with_more_steps(within(wanted, kTwoUlp * u * wanted, precision), smoothing > 0 ? 2 : 1);
  if (options.softcap > 0) {
    const Matrix error = row.tanh_error * (2 * row.tanh.abs() + row.tanh_error) +
                         (u + precision.step_roundoff()) * row.tanh.square();
    d_z = d_z * within(1 - row.tanh.square(), error, precision);
  }
  // A fused kernel stores the gradient in its forward pass, and scales it by d_out later.
  Bounded result = may_round(d_z) * across(column(weight, weight_error, precision), width);
  result.absolute += (result.value.abs().min(
      across(precision.underflow() * (weight * problem.divisor()).abs(), width)));
  if (precision.systematic_only) {
    const DType type = precision.intermediate;
    result.absolute += skew_of_rounding_twice(problem, rows, d_z.value, type) *
                       result.value.unaryExpr([=](double x) { return spacing_at(type, x); });
  }
  clear_ignored(problem, rows, result);
  return result;
}

Expected expect_lse(const Problem& problem, const Indices& rows, const Softmax& row,
                    const Precision& precision) {
  Expected lse = expect(as_used(column(row.lse, row.lse_error, precision)));
  if (problem.kept == std::ssize(problem.targets)) return lse;
  lse.alternative = Tensor::dense_copy(lse.value);
  for (Index r = 0; r < std::ssize(rows); ++r) {
    if (problem.is_kept(rows[r])) continue;
    lse.drift.as<double>()[r] = kInfinity;
    lse.alternative.as<double>()[r] = kNaN;
    lse.value.as<double>()[r] = 0;
  }
  return lse;
}

// Each row may be divided before the sum, and the total may be rounded as the rows were.
Expected expect_total(const Problem& problem, const Bounded& by_row, bool empty_nan) {
  const Precision& precision = *by_row.precision;
  Bounded terms = by_row * option(1 / problem.divisor(), by_row);
  terms.absolute += terms.value.abs().min(precision.underflow());
  Expected total = expect_column_sums(terms);
  *total.drift.as<double>() +=
      precision.intermediate_roundoff() * std::abs(*total.value.as<double>());
  if (empty_nan && problem.kept == 0 && problem.args.options.reduction == Reduction::mean)
    total.alternative = tensor_of(total.value.shape, Matrix::Constant(1, 1, kNaN));
  return total;
}

}  // namespace
}  // namespace softmax_loss

std::vector<Sheet> cross_entropy_sheets(const CrossEntropyArgs& args, const Precision& precision,
                                        bool empty_nan) {
  using namespace softmax_loss;
  const Shape out = validate(args), shape = args.logits.shape, by_row = shape.without(-1);
  const auto problem = std::make_shared<const Problem>(args);
  const bool is_reduced = args.options.reduction != Reduction::none;
  const auto of_rows = [=](const Indices& rows, const Indices&) {
    const Softmax row = softmax_of(*problem, rows, precision);
    Expectations result{{"lse", expect_lse(*problem, rows, row, precision)}};
    if (!is_reduced) result["out"] = expect(losses(*problem, rows, row, precision));
    if (args.d_out) result["d_logits"] = expect(gradients(*problem, rows, row, precision));
    return result;
  };
  std::vector<Sheet> sheets{{.outputs = {{"lse", by_row}, {"d_logits", shape}},
                             .rows = by_row.elements(),
                             .columns = shape[-1],
                             .whole_rows = true,
                             .expect = of_rows}};
  if (!is_reduced) {
    sheets[0].outputs["out"] = out;
    return sheets;
  }
  const auto every_row =
      std::make_shared<EveryRow>(shape, precision, [=](const Indices& rows, const Precision& own) {
        return std::vector{losses(*problem, rows, softmax_of(*problem, rows, own), own)};
      });
  sheets.push_back({.outputs = {{"out", out}},
                    .rows = 1,
                    .columns = 1,
                    .depth = by_row.elements(),
                    .expect = [=](const Indices&, const Indices&) {
                      return Expectations{
                          {"out", expect_total(*problem, every_row->statistics()[0], empty_nan)}};
                    }});
  return sheets;
}

Expectations cross_entropy(const CrossEntropyArgs& args, const Precision& precision) {
  return assembled(cross_entropy_sheets(args, precision));
}

}  // namespace kernvet::reference
