#include "properties/ops/quantize/op.h"

#include <algorithm>
#include <cmath>

#include "properties/faults/small_kernels.h"
#include "reference/numerics/number_format.h"

namespace kernvet::faults {
namespace {

float scale_of(float amax, const QuantizeOptions& options, const Variant& variant) {
  const auto largest = static_cast<float>(reference::largest_value(options.format));
  if (amax == 0) return variant.is("zero_block_divides_by_0") ? 0 : 1;
  const float scale = std::max(amax / largest, 0x1p-126F);
  if (options.scale_rule == ScaleRule::amax) return scale;
  int exponent = 0;
  const bool is_power = std::frexp(scale, &exponent) == 0.5F;
  return std::ldexp(1.0F,
                    is_power || variant.is("power_of_two_rounded_down") ? exponent - 1 : exponent);
}

float raised(float amax, float value) {
  return std::isfinite(value) ? std::max(amax, std::abs(value)) : amax;
}

std::byte code_of(float quotient, const QuantizeOptions& options, const Variant& variant) {
  const DType format = options.format;
  const double magnitude = std::abs(quotient), largest = reference::largest_value(format);
  double value = quotient;
  if (variant.is("top_binade_collapses") && magnitude >= std::ldexp(1.0, std::ilogb(largest)))
    value = std::copysign(largest, value);
  if (variant.is("subnormals_halved") &&
      reference::spacing_at(format, 2 * value) == reference::smallest_step(format))
    value /= 2;
  if (variant.is("ties_away_from_zero")) value *= 1 + 1e-12;
  if (variant.is("rounded_twice_through_f16"))
    value = magnitude < 6e4 ? reference::round_to(DType::f16, value) : value;
  return static_cast<std::byte>(
      reference::encode(format, value, options.saturate || variant.is("always_saturates")));
}

void quantize(const Case& call, const Variant& variant) {
  const QuantizeArgs args = quantize_args(call);
  const QuantizeProblem problem = validate(args);
  const Floats x = read(args.x);
  const Index width = args.x.shape[1];
  const auto block_of = [&](Index i) {
    return i / width / problem.block.rows * problem.scale_shape[1] +
           i % width / problem.block.columns;
  };
  Floats scales(problem.scale_shape.elements());
  for (Index i = 0; i < std::ssize(x); ++i) scales[block_of(i)] = raised(scales[block_of(i)], x[i]);
  if (args.amax_history) {
    float amax = 0;
    for (const float entry : read(args.amax_history)) amax = raised(amax, entry);
    std::ranges::fill(
        scales,
        std::ldexp(amax, variant.is("margin_ignored") ? 0 : static_cast<int>(args.options.margin)));
  }
  for (float& scale : scales) scale = scale_of(scale, args.options, variant);
  if (args.given_scale) scales = read(args.given_scale);

  const Tensor codes = Tensor::zeros(args.options.format, args.x.shape);
  const bool by_reciprocal = variant.style == Style::split_keys;
  for (Index i = 0; i < std::ssize(x); ++i) {
    const float scale = scales[block_of(i)];
    codes.as<std::byte>()[i] =
        code_of(by_reciprocal ? x[i] * (1 / scale) : x[i] / scale, args.options, variant);
  }
  copy_elements(codes, args.codes);
  for (float& scale : scales) scale = variant.is("returns_inverse_scale") ? 1 / scale : scale;
  write(args.scale, scales);
}

}  // namespace

SmallKernel quantize_small_kernel() {
  return {quantize,
          {{"FP8 casts", "quantize.top_binade_collapses"},
           {"FP8 casts", "quantize.subnormals_halved"},
           {"FP8 casts", "quantize.zero_block_divides_by_0"},
           {"FP8 casts", "quantize.ties_away_from_zero"},
           {"FP8 casts", "quantize.rounded_twice_through_f16"},
           {"FP8 casts", "quantize.always_saturates", "saturate ignored"},
           {"FP8 scales", "quantize.returns_inverse_scale", "inverse scale"},
           {"FP8 scales", "quantize.margin_ignored", "margin ignored"},
           {"FP8 scales", "quantize.power_of_two_rounded_down"}}};
}

}  // namespace kernvet::faults
