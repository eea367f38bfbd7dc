// The one op that is specified in f32, so that its results can be matched bit for bit.
#include "reference/ops/quantize.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "reference/bounds/rounding_model.h"
#include "reference/numerics/number_format.h"
#include "reference/numerics/scaling.h"

namespace kernvet::reference {
namespace {

// A multiplier and its product are rounded, in place of one quotient; or the multiplier is itself
// format_max / amax.
constexpr double kReciprocalError = 4 * 0x1p-24;

double finite_amax(std::span<const double> values) {
  double amax = 0;
  for (const double value : values) {
    if (std::isfinite(static_cast<float>(value))) amax = std::max(amax, std::abs(value));
  }
  return amax;
}

// scale = max(amax / format_max, 2^-126), and 1 for an all-zero block.
float scale_for(float amax, const QuantizeOptions& options, const ScaleConventions& conventions) {
  amax = std::max(amax, conventions.amax_floor);
  if (amax == 0) return conventions.zero_scale;
  const float scale = std::max(amax / static_cast<float>(largest_value(options.format)), 0x1p-126F);
  if (options.scale_rule == ScaleRule::amax) return scale;
  const float below = std::ldexp(1.0F, std::ilogb(scale));
  return below == scale ? scale : 2 * below;
}

// Of each block, a row of x at a time.
Matrix amax_of_blocks(const TensorView& x, const QuantizeProblem& problem) {
  Matrix amax = Matrix::Zero(problem.scale_shape[0], problem.scale_shape[1]);
  const Indices columns = indices_below(x.shape[1]);
  for (Index r = 0; r < x.shape[0]; ++r) {
    const Matrix row = load(x, {r}, columns);
    for (Index j = 0; j < amax.cols(); ++j) {
      const Index first = j * problem.block.columns;
      double& own = amax(r / problem.block.rows, j);
      own = std::max(
          own, finite_amax(
                   {&row(first), &row(0) + std::min(first + problem.block.columns, row.cols())}));
    }
  }
  return amax;
}

Matrix scales_of(const QuantizeArgs& args, const QuantizeProblem& problem,
                 const ScaleConventions& conventions) {
  if (args.given_scale) return load(problem.given_scale);
  const auto delayed = [&] {
    const double amax = finite_amax(read_all(args.amax_history));
    return Matrix::Constant(problem.scale_shape[0], problem.scale_shape[1],
                            std::ldexp(amax, static_cast<int>(args.options.margin)));
  };
  const Matrix amax = args.amax_history ? delayed() : amax_of_blocks(args.x, problem);
  return amax.unaryExpr([&](double each) -> double {
    return scale_for(static_cast<float>(each), args.options, conventions);
  });
}

Expected exactly(const Matrix& values) {
  return Expected::exactly(tensor_of({values.rows(), values.cols()}, values));
}

// code = x / scale, divided in f32, then rounded once to nearest even.
Expected codes_of(const Matrix& x, const Matrix& scale, const QuantizeOptions& options,
                  const Precision& precision) {
  const auto rounded = [&](double value) {
    return decode(options.format, encode(options.format, value, options.saturate));
  };
  Matrix codes(x.rows(), x.cols()), neighbours(x.rows(), x.cols());
  for (Index i = 0; i < x.size(); ++i) {
    // An all-zero block may have the scale 0, and keeps its codes.
    const float quotient =
        static_cast<float>(x(i)) / static_cast<float>(scale(i) == 0 ? 1 : scale(i));
    codes(i) = rounded(quotient);
    if (!precision.fp8_by_reciprocal) continue;
    const double smaller = rounded(quotient * (1 - kReciprocalError));
    neighbours(i) = smaller != codes(i) ? smaller : rounded(quotient * (1 + kReciprocalError));
  }
  Expected expected = exactly(codes);
  if (precision.fp8_by_reciprocal) expected.alternative = exactly(neighbours).value;
  return expected;
}

}  // namespace

std::vector<Sheet> quantize_sheets(const QuantizeArgs& args, const Precision& precision) {
  return quantize_sheets(args, precision, {});
}

std::vector<Sheet> quantize_sheets(const QuantizeArgs& args, const Precision& precision,
                                   const ScaleConventions& conventions) {
  const QuantizeProblem problem = validate(args);
  const Tensor scales = tensor_of(problem.scale_shape, scales_of(args, problem, conventions));
  const auto scale = [=](const Indices& rows, const Indices& columns) {
    const Matrix own = load(scales, rows, columns);
    return Expectations{{"scale", precision.fp8_by_reciprocal
                                      ? expect(own, Error::drift_only(kReciprocalError * own))
                                      : exactly(own)}};
  };
  const auto codes = [=](const Indices& rows, const Indices& columns) {
    const Matrix by_element = scales_at({scales, problem.block}, rows, columns);
    return Expectations{
        {"codes", codes_of(load(args.x, rows, columns), by_element, args.options, precision)}};
  };
  const Shape& shape = args.x.shape;
  return {{{{"scale", scales.shape}}, scales.shape[0], scales.shape[1], false, 0, scale},
          {{{"codes", shape}}, shape[0], shape[1], false, 0, codes}};
}

Expectations quantize(const QuantizeArgs& args, const Precision& precision) {
  return assembled(quantize_sheets(args, precision));
}

}  // namespace kernvet::reference
