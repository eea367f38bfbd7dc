// The one op that is specified in f32, so that its results can be matched bit for bit.
#include "reference/ops/quantize.h"

#include <algorithm>
#include <limits>

#include "reference/bounds/rounding_model.h"
#include "reference/numerics/number_format.h"
#include "reference/numerics/scaling.h"
#include "reference/ops/quantize/scales.h"

namespace kernvet::reference {
namespace {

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
    const double smaller = rounded(quotient * (1 - reciprocal_error(options)));
    neighbours(i) =
        smaller != codes(i) ? smaller : rounded(quotient * (1 + reciprocal_error(options)));
  }
  Expected expected = exactly(codes);
  if (precision.fp8_by_reciprocal) expected.alternative = exactly(neighbours).value;
  return expected;
}

// A byte holds the codes of two neighbours, the first in its low half. Where a code has a second
// right answer, the byte's alternative takes it if `stored` does; `stored` may be empty.
Expected fp4_codes_of(const Matrix& x, const Matrix& scale, float global_gain, const Matrix& stored,
                      const QuantizeOptions& options, const Precision& precision, Ties ties) {
  const double error = precision.fp8_by_reciprocal ? reciprocal_error(options) : 0;
  Matrix bytes = Matrix::Zero(x.rows(), x.cols() / 2), others = bytes;
  for (Index i = 0; i < x.size(); ++i) {
    const auto value = static_cast<float>(x(i)), own = static_cast<float>(scale(i));
    // NVFP4 multiplies, as TransformerEngine does.
    const float quotient =
        options.scale_rule == ScaleRule::nvfp4
            ? value * std::min(1 / (own * (1 / global_gain)), std::numeric_limits<float>::max())
            : value / (own == 0 ? 1 : own);
    const unsigned code = encode_fp4(quotient, ties), place = i % 2 == 0 ? 1 : 16;
    const unsigned got =
        stored.size() > 0 ? static_cast<unsigned>(stored(i / 2)) / place % 16 : code;
    const bool is_right =
        got == encode_fp4(quotient * (1 - error), ties) ||
        got == encode_fp4(quotient * (1 + error), ties) ||
        (own == 0 && got % kFp4Sign == 0);  // under a scale of 0, any code stands for 0
    bytes(i / 2) += place * code;
    others(i / 2) += place * (is_right ? got : code);
  }
  Expected expected = exactly(bytes);
  expected.alternative = exactly(others).value;
  return expected;
}

// For an all-zero tensor, 1 serves as well as 0.
Expected global_scale_of(const BlockScales& scales, const QuantizeOptions& options,
                         const Precision& precision, bool is_inverse) {
  const Matrix value =
      Matrix::Constant(1, 1, is_inverse ? scales.global_gain : scales.global_scale);
  Expected expected = precision.fp8_by_reciprocal
                          ? expect(value, Error::drift_only(reciprocal_error(options) * value))
                          : exactly(value);
  if (scales.global_scale == 0) expected.alternative = exactly(Matrix::Ones(1, 1)).value;
  return expected;
}

}  // namespace

std::vector<Sheet> quantize_sheets(const QuantizeArgs& args, const Precision& precision,
                                   const ScaleConventions& conventions) {
  const QuantizeProblem problem = validate(args);
  const BlockScales found = scales_of(args, problem, precision, conventions);
  const bool is_nvfp4 = args.options.scale_rule == ScaleRule::nvfp4;
  const Tensor scales = tensor_of(problem.scale_shape, found.scale);
  // The codes follow from the scale that the kernel stored, if that is the other right answer.
  Tensor in_use = scales;
  if (is_nvfp4 && args.scale)
    in_use =
        tensor_of(scales.shape,
                  (load(problem.scale) == found.neighbour).select(found.neighbour, found.scale));

  const auto scale = [=](const Indices& rows, const Indices& columns) {
    const Matrix own = load(scales, rows, columns);
    const bool is_rounded = args.options.scale_rule >= ScaleRule::mx && !args.given_scale;
    Expected expected = precision.fp8_by_reciprocal && !is_rounded
                            ? expect(own, Error::drift_only(reciprocal_error(args.options) * own))
                            : exactly(own);
    if (is_nvfp4) expected.alternative = exactly(load(in_use, rows, columns)).value;
    return Expectations{{"scale", expected}};
  };
  const auto codes = [=, gain = found.global_gain](const Indices& rows, const Indices& columns) {
    if (args.options.format != DType::e2m1) {
      const Matrix by_element = scales_at({scales, problem.block}, rows, columns);
      return Expectations{
          {"codes", codes_of(load(args.x, rows, columns), by_element, args.options, precision)}};
    }
    Indices of_x;
    for (const Index column : columns) of_x.insert(of_x.end(), {2 * column, 2 * column + 1});
    const Matrix stored = args.codes ? load(args.codes, rows, columns) : Matrix();
    return Expectations{
        {"codes",
         fp4_codes_of(load(args.x, rows, of_x), scales_at({in_use, problem.block}, rows, of_x),
                      gain, stored, args.options, precision, conventions.fp4_ties)}};
  };
  const Shape& shape = problem.codes_shape;
  std::vector<Sheet> sheets{
      {{{"scale", scales.shape}}, scales.shape[0], scales.shape[1], false, 0, scale},
      {{{"codes", shape}}, shape[0], shape[1], false, 0, codes}};
  if (!is_nvfp4) return sheets;
  const Expected global =
      global_scale_of(found, args.options, precision, conventions.inverse_global_scale);
  sheets.push_back({{{"global_scale", args.global_scale.shape}},
                    1,
                    1,
                    false,
                    0,
                    [=](const Indices&, const Indices&) {
                      return Expectations{{"global_scale", global}};
                    }});
  return sheets;
}

Expectations quantize(const QuantizeArgs& args, const Precision& precision) {
  return assembled(quantize_sheets(args, precision));
}

}  // namespace kernvet::reference
