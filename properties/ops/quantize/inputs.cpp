// From a quantize descriptor to its tensors.
#include <array>
#include <cmath>
#include <limits>

#include "properties/ops/common/fp8_inputs.h"
#include "properties/ops/quantize/op.h"
#include "reference/numerics/fp4.h"
#include "reference/numerics/number_format.h"

namespace kernvet {
namespace ops::quantize {
namespace {

// Every code, the tie above it, and that tie's two neighbours in x's own type.
double code_or_tie(const Descriptor& d, DType format, Index i) {
  const double code = format == DType::e2m1 ? reference::decode_fp4(i / 4 % 16)
                                            : reference::decode(format, i / 4 % 256);
  if (!std::isfinite(code)) return 0;
  const double tie = code + std::copysign(reference::spacing_at(format, code) / 2, code);
  const double step = reference::spacing_at(d.dtype(), tie);
  return std::array{code, tie, tie - step, tie + step}[i % 4];
}

// `ties` meets its ties when the scale is a power of two. `blocks`: each block has a magnitude of
// its own, down to tiny and zero. `specials`: a few NaN, Inf and -0.
Tensor draw_x(const Descriptor& d, DType format, const Shape& shape, Block block) {
  const Stream values(d, "x"), blocks(d, "blocks");
  const Distribution distribution = common_family(d.family());
  block = block.resolved(shape[0], shape[1]);
  const Index reach = d.dtype() == DType::f16 ? 12 : 40;
  const bool ties = d.family() == "ties", by_block = d.family() == "blocks",
             specials = d.family() == "specials";
  return fill(d, "x", d.dtype(), shape, [&](Index i) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    if (ties) return code_or_tie(d, format, values.below(0, 1024) + 37 * i);
    if (specials && values.chance(~i, 0.05))
      return std::array{std::nan(""), kInfinity, -kInfinity, -0.0}[i % 4];
    if (!by_block) return distribution(values, i);
    const Index which = i / shape[1] / block.rows * shape[1] + i % shape[1] / block.columns;
    const Index kind = blocks.below(~which, 8);
    const Index exponent =
        kind == 1 ? (reach == 12 ? -22 : -122) : blocks.below(which, 2 * reach + 1) - reach;
    return kind == 0 ? 0 : values.normal(i) * two_to(exponent);
  });
}

}  // namespace
}  // namespace ops::quantize

void quantize_inputs(const Descriptor& d, Case& call) {
  const QuantizeOptions options = quantize_args(call).options;
  const DType format = options.format;
  const Block block = options.block_in_use();
  const Shape shape{d.size("R"), d.size("C")};
  call.tensors["x"] = ops::quantize::draw_x(d, format, shape, block);
  const Stream stream(d, "scale");
  const Index reach = d.fields.word("scales") == "spread" ? 20 : 0;
  const auto scale = [&](Index i) {
    if (d.family() == "ties") return 1.0;
    return (0.5 + stream.uniform(i)) / code_gain(d, format) *
           two_to(stream.below(~i, 2 * reach + 1) - reach);
  };
  if (d.fields.flag("given_scale") && options.scale_rule != ScaleRule::nvfp4) {
    call.tensors["given_scale"] =
        tabulate(DType::f32, block.scale_shape(shape[0], shape[1]), scale);
  }
  if (d.size("history") > 0) {
    call.tensors["amax_history"] = tabulate(DType::f32, {d.size("history")}, [&](Index i) {
      return scale(i) * reference::largest_value(format);
    });
  }
}

}  // namespace kernvet
