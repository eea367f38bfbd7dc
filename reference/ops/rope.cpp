#include "reference/ops/rope.h"

#include <cmath>

#include "reference/ops/rope_allowance.h"

namespace kernvet::reference {
namespace {

// Of a row of x, which is one head of one token.
Index position_of(const RopeProblem& problem, Index row) {
  const Index token = problem.args.options.layout == Layout::bhsd ? row : row / problem.heads;
  return problem.position(row / (problem.heads * problem.tokens), token % problem.tokens);
}

// angle = position · theta^(-2i/R), or a row of the tables.
RopeAngles angles_of(const RopeProblem& problem, const Indices& rows) {
  const RopeArgs& args = problem.args;
  Indices positions;
  for (const Index row : rows) positions.push_back(position_of(problem, row));
  Matrix angle = Matrix::Zero(std::ssize(rows), problem.pairs);
  if (args.cos)
    return {angle, load(args.cos, positions), load(args.sin, positions), true, args.options.theta};

  for (Index i = 0; i < problem.pairs; ++i) {
    const double exponent = static_cast<double>(-i) / static_cast<double>(problem.pairs);
    const double frequency = std::pow(args.options.theta, exponent);
    for (Index r = 0; r < angle.rows(); ++r)
      angle(r, i) = static_cast<double>(positions[r]) * frequency;
  }
  return {angle, angle.unaryExpr([](double z) { return std::cos(z); }),
          angle.unaryExpr([](double z) { return std::sin(z); }), false, args.options.theta};
}

// (a, b) becomes (a·cos - b·sin, a·sin + b·cos). The gradient is the rotation by minus the angle.
Expected rotate(const RopeProblem& problem, Matrix x, const RopeAngles& angles,
                const Precision& precision) {
  // Pair i is channels (i, i + R/2), or (2i, 2i + 1) if interleaved. Those from R on pass through.
  const bool interleaved = problem.args.options.interleaved;
  const Index step = interleaved ? 2 : 1;
  const auto first = Eigen::seqN(0, problem.pairs, step);
  const auto second = Eigen::seqN(interleaved ? 1 : problem.pairs, problem.pairs, step);
  const auto every_row = Eigen::seqN(0, x.rows());
  const Matrix a = x(every_row, first), b = x(every_row, second);
  x(every_row, first) = a * angles.cos - b * angles.sin;
  x(every_row, second) = a * angles.sin + b * angles.cos;

  Matrix drift = Matrix::Zero(x.rows(), x.cols());
  drift(every_row, first) = rotation_error(angles, a, b, precision).drift;
  drift(every_row, second) = rotation_error(angles, b, a, precision).drift;
  return expect(x, Error::drift_only(drift));
}

}  // namespace

std::vector<Sheet> rope_sheets(const RopeArgs& args, const Precision& precision) {
  validate(args);
  const auto turn = [=](const Indices& rows, const Indices&) {
    const RopeProblem problem = validate(args, Memory::device);  // the positions were read above
    RopeAngles angles = angles_of(problem, rows);
    Expectations result{{"out", rotate(problem, load(args.x, rows), angles, precision)}};
    angles.sin = -angles.sin;
    if (args.d_out) result["d_x"] = rotate(problem, load(args.d_out, rows), angles, precision);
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
