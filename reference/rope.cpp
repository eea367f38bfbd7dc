#include "reference/rope.h"

#include <cmath>

#include "reference/rope_allowance.h"

namespace kernvet::reference {
namespace {

// angle = position · theta^(-2i/R), or a row of the tables.
RopeAngles angles_of(const RopeProblem& problem, Index b) {
  const RopeArgs& args = problem.args;
  const Matrix zeros = Matrix::Zero(problem.tokens, problem.pairs);
  RopeAngles angles{zeros, zeros, zeros, static_cast<bool>(args.cos), args.options.theta};
  for (Index t = 0; t < problem.tokens; ++t) {
    const Index position = problem.position(b, t);
    if (args.cos) {
      angles.cos.row(t) = load(args.cos.at(0, position));
      angles.sin.row(t) = load(args.sin.at(0, position));
      continue;
    }
    for (Index i = 0; i < problem.pairs; ++i) {
      const double exponent = static_cast<double>(-i) / static_cast<double>(problem.pairs);
      angles.angle(t, i) = static_cast<double>(position) * std::pow(args.options.theta, exponent);
      angles.cos(t, i) = std::cos(angles.angle(t, i));
      angles.sin(t, i) = std::sin(angles.angle(t, i));
    }
  }
  return angles;
}

// (a, b) becomes (a·cos - b·sin, a·sin + b·cos). The gradient is the rotation by minus the angle.
Expected rotate(const RopeProblem& problem, const TensorView& x, double direction,
                const Precision& precision) {
  const RopeOptions& options = problem.args.options;
  Expected result = Expected::zeros(x.shape);
  store(result.value, load(x));  // channels from R on pass through
  for (Index sequence = 0; sequence < problem.batch; ++sequence) {
    RopeAngles angles = angles_of(problem, sequence);
    angles.sin *= direction;
    for (Index head = 0; head < problem.heads; ++head) {
      // [tokens,pairs]: pair i is channels (i, i + R/2), or (2i, 2i + 1) if interleaved.
      const auto member = [&](Index which) -> Region {
        return [&, which](const TensorView& view) {
          const TensorView rotated = as_bhsd(view, options.layout)
                                         .at(0, sequence)
                                         .at(0, head)
                                         .slice(1, 0, 2 * problem.pairs);
          return options.interleaved ? rotated.split(1, problem.pairs, 2).at(2, which)
                                     : rotated.split(1, 2, problem.pairs).at(1, which);
        };
      };
      const Matrix a = load(member(0)(x)), b = load(member(1)(x));
      store(result, member(0), a * angles.cos - b * angles.sin,
            rotation_error(angles, a, b, precision));
      store(result, member(1), a * angles.sin + b * angles.cos,
            rotation_error(angles, b, a, precision));
    }
  }
  return result;
}

}  // namespace

Expectations rope(const RopeArgs& args, const Precision& precision) {
  const RopeProblem problem = validate(args);
  Expectations result{{"out", rotate(problem, args.x, 1, precision)}};
  if (args.d_out) result["d_x"] = rotate(problem, args.d_out, -1, precision);
  return result;
}

}  // namespace kernvet::reference
