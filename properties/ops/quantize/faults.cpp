#include "properties/ops/quantize/op.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "properties/faults/small_kernels.h"
#include "reference/numerics/fp4.h"
#include "reference/numerics/number_format.h"

namespace kernvet::faults {
namespace {

float scale_of(float amax, const QuantizeOptions& options, const Variant& variant) {
  const auto largest = static_cast<float>(reference::largest_value(options.format));
  if (options.scale_rule == ScaleRule::mx && !variant.is("mx_scale_rounded_up"))
    return std::ldexp(1.0F,
                      amax == 0 ? -127 : std::max(std::ilogb(amax) - std::ilogb(largest), -127));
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

void write_fp4(const TensorView& to, const Floats& quotients, const Variant& variant) {
  const Tensor bytes = Tensor::zeros(DType::e2m1, to.shape);
  for (std::size_t i = 0; i < quotients.size(); ++i) {
    unsigned code =
        reference::encode_fp4(quotients[i] * (variant.is("fp4_ties_away") ? 1 + 1e-12 : 1));
    if (variant.is("fp4_zero_loses_its_sign") && code == reference::kFp4Sign) code = 0;
    const bool is_high = (i % 2 == 1) != variant.is("fp4_halves_swapped");
    bytes.as<std::uint8_t>()[i / 2] |= is_high ? code << 4 : code;
  }
  copy_elements(bytes, to);
}

// Turns each block's amax into its scale, and returns what x is multiplied by.
Floats nvfp4_multipliers(Floats& scales, float amax, const QuantizeArgs& args,
                         const Variant& variant) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  const float gain = amax == 0 ? 1 : std::min(2688 / amax, kLargest);
  write(args.global_scale, {variant.is("global_scale_inverted") ? gain : amax / 2688});
  Floats multipliers;
  for (float& scale : scales) {
    const float wide = variant.style == Style::split_keys ? scale * (gain / 6) : scale / 6 * gain;
    scale = round_as(DType::e4m3, std::min(wide, 448.0F));
    multipliers.push_back(std::min(
        1 / ((variant.is("codes_from_unrounded_scale") ? wide : scale) * (1 / gain)), kLargest));
  }
  return multipliers;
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
  const Floats of_tensor = args.amax_history ? read(args.amax_history) : scales;
  const int margin = args.amax_history && !variant.is("margin_ignored")
                         ? static_cast<int>(args.options.margin)
                         : 0;
  const float amax =
      std::ldexp(std::accumulate(of_tensor.begin(), of_tensor.end(), 0.0F, raised), margin);
  Floats multipliers;
  if (args.options.scale_rule == ScaleRule::nvfp4) {
    multipliers = nvfp4_multipliers(scales, amax, args, variant);
  } else {
    for (float& scale : scales)
      scale = scale_of(args.amax_history ? amax : scale, args.options, variant);
    if (args.given_scale) scales = read(args.given_scale);
    for (const float scale : variant.style == Style::split_keys ? scales : Floats())
      multipliers.push_back(1 / scale);
  }

  Floats quotients(x.size());
  for (Index i = 0; i < std::ssize(x); ++i)
    quotients[i] =
        multipliers.empty() ? x[i] / scales[block_of(i)] : x[i] * multipliers[block_of(i)];
  if (args.options.format == DType::e2m1) {
    write_fp4(args.codes, quotients, variant);
  } else {
    const Tensor codes = Tensor::zeros(args.options.format, args.x.shape);
    for (Index i = 0; i < std::ssize(x); ++i)
      codes.as<std::byte>()[i] = code_of(quotients[i], args.options, variant);
    copy_elements(codes, args.codes);
  }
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
           {"FP8 scales", "quantize.power_of_two_rounded_down"},
           {"FP4", "quantize.fp4_halves_swapped", "FP4 halves swapped"},
           {"FP4", "quantize.fp4_ties_away", "FP4 ties"},
           {"FP4", "quantize.fp4_zero_loses_its_sign"},
           {"FP4", "quantize.mx_scale_rounded_up", "the scale's rounding"},
           {"FP4", "quantize.codes_from_unrounded_scale"},
           {"FP4", "quantize.global_scale_inverted", "inverse global scale"}}};
}

}  // namespace kernvet::faults
