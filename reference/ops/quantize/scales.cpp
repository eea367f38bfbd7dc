#include "reference/ops/quantize/scales.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "reference/numerics/number_format.h"

namespace kernvet::reference {
namespace {

double finite_amax(std::span<const double> values) {
  double amax = 0;
  for (const double value : values) {
    if (std::isfinite(static_cast<float>(value))) amax = std::max(amax, std::abs(value));
  }
  return amax;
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

// OCP's: 2^(⌊log₂ amax⌋ - the format's largest exponent), within E8M0's range.
float mx_scale(double amax, DType format, const ScaleConventions& conventions) {
  constexpr int kLeastExponent = -127;
  if (amax == 0) return std::ldexp(1.0F, kLeastExponent);
  const double largest = largest_value(format);
  int exponent = std::ilogb(amax);
  const double fraction = std::ldexp(amax, -exponent);  // from 1 up to 2
  using Exponent = ScaleConventions::Exponent;
  if (conventions.mx_exponent == Exponent::up && fraction > 1) ++exponent;
  if (conventions.mx_exponent == Exponent::of_rounded_amax && fraction >= 2 - unit_roundoff(format))
    ++exponent;
  return std::ldexp(1.0F, std::max(exponent - std::ilogb(largest), kLeastExponent));
}

// scale = max(amax / format_max, 2^-126), and 1 for an all-zero block.
float scale_for(float amax, const QuantizeOptions& options, const ScaleConventions& conventions) {
  const bool is_mx = options.scale_rule == ScaleRule::mx;
  if (amax == 0 && (!is_mx || conventions.declares_zero_scale)) return conventions.zero_scale;
  if (is_mx) return mx_scale(amax, options.format, conventions);
  const float scale = std::max(amax / static_cast<float>(largest_value(options.format)), 0x1p-126F);
  if (options.scale_rule == ScaleRule::amax) return scale;
  const float below = std::ldexp(1.0F, std::ilogb(scale));
  return below == scale ? scale : 2 * below;
}

// gain = 2688 / amax, and scale = E4M3(block's amax / 6 · gain). TransformerEngine has used both
// that order and block's amax · (gain · (1/6)), which near a tie rounds the other way.
BlockScales nvfp4_scales(const Matrix& amax, float of_tensor, const QuantizeOptions& options,
                         const Precision& precision, const ScaleConventions& conventions) {
  constexpr float kRange = 448 * 6;
  BlockScales result{
      amax, amax, of_tensor / kRange,
      of_tensor == 0 ? 1 : std::min(kRange / of_tensor, std::numeric_limits<float>::max())};
  const auto as_e4m3 = [&](double wide) {
    return decode(DType::e4m3,
                  encode(DType::e4m3, std::max<double>(wide, conventions.scale_floor), true));
  };
  for (Index i = 0; i < amax.size(); ++i) {
    const auto of_block = static_cast<float>(amax(i));
    const double wide = of_block / 6 * result.global_gain;
    const double scale =
        amax(i) == 0 && conventions.declares_zero_scale ? conventions.zero_scale : as_e4m3(wide);
    double other = as_e4m3(of_block * (result.global_gain * (1.0F / 6)));
    for (const double error : {-reciprocal_error(options), reciprocal_error(options)}) {
      if (precision.fp8_by_reciprocal && other == scale) other = as_e4m3(wide * (1 + error));
    }
    result.scale(i) = scale;
    result.neighbour(i) = amax(i) == 0 ? scale : other;
  }
  return result;
}

}  // namespace

BlockScales scales_of(const QuantizeArgs& args, const QuantizeProblem& problem,
                      const Precision& precision, const ScaleConventions& conventions) {
  if (args.given_scale) return {load(problem.given_scale)};
  const bool is_nvfp4 = args.options.scale_rule == ScaleRule::nvfp4;
  const double delayed = !args.amax_history ? 0
                                            : std::ldexp(finite_amax(read_all(args.amax_history)),
                                                         static_cast<int>(args.options.margin));
  const Matrix measured =
      args.amax_history && !is_nvfp4
          ? Matrix::Constant(problem.scale_shape[0], problem.scale_shape[1], delayed)
          : amax_of_blocks(args.x, problem);
  const Matrix amax = measured.max(conventions.amax_floor);
  if (is_nvfp4) {
    const double of_tensor = args.amax_history || amax.size() == 0 ? delayed : amax.maxCoeff();
    return nvfp4_scales(amax, static_cast<float>(of_tensor), args.options, precision, conventions);
  }
  return {amax.unaryExpr([&](double each) -> double {
    return std::max(scale_for(static_cast<float>(each), args.options, conventions),
                    conventions.scale_floor);
  })};
}

}  // namespace kernvet::reference
