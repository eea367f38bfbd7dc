#include "properties/ops/common/fp8_inputs.h"

#include "properties/ops/common/binding.h"
#include "reference/numerics/number_format.h"

namespace kernvet {

OptionSpec scales_field() {
  return OptionSpec::word("scales", {"fit", "spread", "small", "large", "huge"})
      .as(OptionSpec::Use::detail);
}

double code_gain(const Descriptor& descriptor, DType format) {
  const std::string& scales = descriptor.fields.word("scales");
  if (scales == "large" || scales == "huge") return 2 * reference::smallest_step(format);
  return reference::largest_value(format) * (scales == "small" ? 2 : 0.25);
}

void add_fp8_matrix(const Descriptor& descriptor, const std::string& name, const Shape& shape,
                    Case& call, bool is_stacked) {
  const DType format = dtype_of(descriptor.options, name + "_format");
  const double gain = code_gain(descriptor, format);
  const Distribution distribution = common_family(descriptor.family());
  const Stream codes(descriptor, name), scales(descriptor, name + "_scale");
  call.tensors[name] =
      fill(descriptor, name, format, shape, [&](Index i) { return gain * distribution(codes, i); });

  // As far apart as the output's range allows.
  const Index reach = descriptor.fields.word("scales") != "spread" ? 0
                      : descriptor.dtype() == DType::f16           ? 4
                                                                   : 20;
  // Two such scales have a product that overflows f32, though the results do not.
  const double factor = descriptor.fields.word("scales") == "huge" ? 0x1p57 : 1;
  const Block block = block_of(descriptor.options, name + "_block");
  const Shape of_scales = is_stacked ? block.scale_shape(shape[1], shape[2]).inserted(0, shape[0])
                                     : block.scale_shape(shape.without(-1).elements(), shape[-1]);
  call.tensors[name + "_scale"] = tabulate(DType::f32, of_scales, [&](Index i) {
    return factor * (0.5 + scales.uniform(i)) / gain *
           two_to(scales.below(~i, 2 * reach + 1) - reach);
  });
}

}  // namespace kernvet
