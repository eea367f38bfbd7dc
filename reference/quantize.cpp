// The one op that is specified in f32, so that its results can be matched bit for bit.
#include "reference/quantize.h"

#include <algorithm>
#include <cmath>

#include "reference/matrix.h"
#include "reference/number_format.h"

namespace kernvet::reference {
namespace {

// A multiplier and its product are rounded, in place of one quotient; or the multiplier is itself
// format_max / amax.
constexpr double kReciprocalError = 4 * 0x1p-24;

double finite_amax(const Matrix& values) {
  double amax = 0;
  for (const double value : values.reshaped()) {
    if (std::isfinite(static_cast<float>(value))) amax = std::max(amax, std::abs(value));
  }
  return amax;
}

// scale = max(amax / format_max, 2^-126), and 1 for an all-zero block.
float scale_for(float amax, const QuantizeOptions& options) {
  if (amax == 0) return 1;
  const float scale = std::max(amax / static_cast<float>(largest_value(options.format)), 0x1p-126F);
  if (options.scale_rule == ScaleRule::amax) return scale;
  const float below = std::ldexp(1.0F, std::ilogb(scale));
  return below == scale ? scale : 2 * below;
}

Matrix scales_of(const QuantizeArgs& args, const QuantizeProblem& problem, const Matrix& x) {
  if (args.given_scale) return load(problem.given_scale);
  const auto margin = static_cast<int>(args.options.margin);
  const double delayed =
      args.amax_history ? std::ldexp(finite_amax(load(args.amax_history)), margin) : 0;
  const auto [rows, columns] = problem.block;
  Matrix scale(problem.scale_shape[0], problem.scale_shape[1]);
  for (Index i = 0; i < scale.rows(); ++i) {
    for (Index j = 0; j < scale.cols(); ++j) {
      const Matrix block = x.block(i * rows, j * columns, std::min(rows, x.rows() - i * rows),
                                   std::min(columns, x.cols() - j * columns));
      scale(i, j) = scale_for(static_cast<float>(args.amax_history ? delayed : finite_amax(block)),
                              args.options);
    }
  }
  return scale;
}

}  // namespace

// code = x / scale, divided in f32, then rounded once to nearest even.
Expectations quantize(const QuantizeArgs& args, const Precision& precision) {
  const QuantizeProblem problem = validate(args);
  const QuantizeOptions& options = args.options;
  const Matrix x = load(args.x), scale = scales_of(args, problem, x);
  const auto rounded = [&](double value) {
    return decode(options.format, encode(options.format, value, options.saturate));
  };
  Matrix codes(x.rows(), x.cols()), neighbours(x.rows(), x.cols());
  for (Index r = 0; r < x.rows(); ++r) {
    for (Index c = 0; c < x.cols(); ++c) {
      const float quotient =
          static_cast<float>(x(r, c)) /
          static_cast<float>(scale(r / problem.block.rows, c / problem.block.columns));
      codes(r, c) = neighbours(r, c) = rounded(quotient);
      if (!precision.fp8_by_reciprocal) continue;
      const double smaller = rounded(quotient * (1 - kReciprocalError));
      neighbours(r, c) =
          smaller != codes(r, c) ? smaller : rounded(quotient * (1 + kReciprocalError));
    }
  }

  Expectations result{{"scale", Expected::exactly(tensor_of(problem.scale_shape, scale))},
                      {"codes", Expected::exactly(tensor_of(args.x.shape, codes))}};
  if (precision.fp8_by_reciprocal) {
    result["codes"].alternative = tensor_of(args.x.shape, neighbours);
    result["scale"] = Expected::zeros(problem.scale_shape);
    store(result["scale"].value, scale);
    store(result["scale"].drift, kReciprocalError * scale);
  }
  return result;
}

}  // namespace kernvet::reference
