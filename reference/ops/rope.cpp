#include "reference/ops/rope.h"

#include <cmath>

#include "reference/bounds/bounded.h"
#include "reference/numerics/number_format.h"

namespace kernvet::reference {
namespace {

// Of a row of x, which is one head of one token.
Index position_of(const RopeProblem& problem, Index row) {
  const Index token = problem.args.options.layout == Layout::bhsd ? row : row / problem.heads;
  return problem.position(row / (problem.heads * problem.tokens), token % problem.tokens);
}

struct Rotation {
  Bounded cos, sin;  // [rows, pairs]; kernels may keep them in the operand type
};

// The relative error of a computed angle. `exponent` is that of theta.
double angle_roundoff(double theta, double exponent, const Precision& precision) {
  // The position and theta are rounded; then come pow, a reciprocal and a product.
  constexpr double kRoundings = 2 * kOneRounding + kTwoUlp + 2 * kOneRounding;
  // So is the exponent, twice, and ln(theta) magnifies that.
  const double from_exponent = 2 * kOneRounding * std::abs(std::log(theta) * exponent);
  // In float64 the reference's angle is rounded as much as the kernel's.
  const double sides = precision.rope_angles == DType::f64 ? 2 : 1;
  return sides * (kRoundings + from_exponent) * unit_roundoff(precision.rope_angles);
}

// The same for a given frequency. It and the position are rounded, and so is their product, which
// may then be scaled to turns.
double product_roundoff(const Precision& precision) {
  constexpr double kRoundings = 5 * kOneRounding;
  return (precision.rope_angles == DType::f64 ? 2 : 1) * kRoundings *
         unit_roundoff(precision.rope_angles);
}

// angle = position · theta^(-2i/R), or position · inv_freq[i], or a row of the tables.
Rotation rotation_of(const RopeProblem& problem, const Indices& rows, const Precision& precision) {
  const RopeArgs& args = problem.args;
  Indices positions;
  for (const Index row : rows) positions.push_back(position_of(problem, row));
  Matrix angle = Matrix::Zero(std::ssize(rows), problem.pairs), error = angle;
  const auto held = [&](Matrix value) {
    const Bounded plain = within(std::move(value), error, precision);
    if (args.options.mscale == 1) return may_round(plain);
    // Every small angle has a cos of mscale itself.
    return with_shared_rounding(may_round(plain * args.options.mscale),
                                (plain.value > 0.99).cast<double>());
  };
  if (args.cos) return {held(load(args.cos, positions)), held(load(args.sin, positions))};

  const std::vector<double> listed =
      args.inv_freq ? read_all(args.inv_freq) : std::vector<double>();
  for (Index i = 0; i < problem.pairs; ++i) {
    const double exponent = static_cast<double>(-i) / static_cast<double>(problem.pairs);
    const double frequency = args.inv_freq ? listed[i] : std::pow(args.options.theta, exponent);
    for (Index r = 0; r < angle.rows(); ++r)
      angle(r, i) = static_cast<double>(positions[r]) * frequency;
    const double roundoff = args.inv_freq ? product_roundoff(precision)
                                          : angle_roundoff(args.options.theta, exponent, precision);
    error.col(i) = roundoff * angle.col(i).abs();
  }
  constexpr double kRangeOfCos = 2;
  error = error.min(kRangeOfCos) + kTwoUlp * precision.roundoff();
  return {held(angle.unaryExpr([](double z) { return std::cos(z); })),
          held(angle.unaryExpr([](double z) { return std::sin(z); }))};
}

// (a, b) becomes (a·cos - b·sin, a·sin + b·cos). The gradient is the rotation by minus the angle.
Expected rotate(const RopeProblem& problem, Matrix x, const Rotation& by,
                const Precision& precision) {
  // Pair i is channels (i, i + R/2), or (2i, 2i + 1) if interleaved. Those from R on pass through.
  const bool interleaved = problem.args.options.interleaved;
  const Index step = interleaved ? 2 : 1;
  const auto first = Eigen::seqN(0, problem.pairs, step);
  const auto second = Eigen::seqN(interleaved ? 1 : problem.pairs, problem.pairs, step);
  const auto every_row = Eigen::seqN(0, x.rows());
  const Bounded a = given(x(every_row, first), precision),
                b = given(x(every_row, second), precision);
  const Bounded new_a = may_round(a * by.cos) - may_round(b * by.sin);
  const Bounded new_b = may_round(a * by.sin) + may_round(b * by.cos);

  Matrix drift = Matrix::Zero(x.rows(), x.cols());
  x(every_row, first) = new_a.value;
  x(every_row, second) = new_b.value;
  drift(every_row, first) = new_a.bound();
  drift(every_row, second) = new_b.bound();
  return expect(x, Error::drift_only(drift));
}

}  // namespace

std::vector<Sheet> rope_sheets(const RopeArgs& args, const Precision& precision) {
  validate(args);
  const auto turn = [=](const Indices& rows, const Indices&) {
    const RopeProblem problem = validate(args, Memory::device);  // the positions were read above
    Rotation by = rotation_of(problem, rows, precision);
    Expectations result{{"out", rotate(problem, load(args.x, rows), by, precision)}};
    by.sin.value = -by.sin.value;
    if (args.d_out) result["d_x"] = rotate(problem, load(args.d_out, rows), by, precision);
    return result;
  };
  const Shape& shape = args.x.shape;
  return {{.outputs = {{"out", shape}, {"d_x", shape}},
           .rows = shape.without(-1).elements(),
           .columns = shape[-1],
           .whole_rows = true,
           .expect = turn}};
}

Expectations rope(const RopeArgs& args, const Precision& precision) {
  return assembled(rope_sheets(args, precision));
}

}  // namespace kernvet::reference
