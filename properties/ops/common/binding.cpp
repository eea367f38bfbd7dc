#include "properties/ops/common/binding.h"

namespace kernvet {

OptionSpec layout_option() { return OptionSpec::word("layout", {"bhsd", "bshd", "thd"}); }

Layout layout_of(const Options& options) {
  const std::string& name = options.word("layout");
  return name == "bhsd" ? Layout::bhsd : name == "bshd" ? Layout::bshd : Layout::thd;
}

OptionSpec format_option(std::string_view name, std::string_view fallback) {
  OptionSpec spec = OptionSpec::word(name, {"e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"});
  spec.fallback = std::string(fallback);
  return spec.as(OptionSpec::Use::detail).implicit();
}

OptionSpec dtype_option(std::string_view name) {
  return OptionSpec::word(name, {"auto", "f32", "f16", "bf16", "f64"}).implicit();
}

DType dtype_of(const Options& options, std::string_view name, DType automatic) {
  return dtype_named(options.word(name)).value_or(automatic);
}

OptionSpec block_option(std::string_view name) { return OptionSpec::pair(name, 0, 0); }

Block block_of(const Options& options, std::string_view name) {
  return {options.integers(name)[0], options.integers(name)[1]};
}

Block block_of(const Case& call, const std::string& name, int row_axis) {
  const Shape scales = call[name + "_scale"].shape;
  const bool by_row = scales.rank() == row_axis + 2 && scales[row_axis] > 1 && scales[-1] == 1;
  return by_row && !call.options.is_set(name + "_block") ? Block{1, 0}
                                                         : block_of(call.options, name + "_block");
}

OptionSpecs fp8_product_options() {
  return {format_option("x_format"),
          format_option("weight_format"),
          format_option("d_out_format", "e5m2"),
          block_option("x_block"),
          block_option("weight_block"),
          block_option("d_out_block"),
          dtype_option("out_dtype")};
}

OptionSpec signed_option(std::string_view name) {
  return OptionSpec::integer(name, Index{0}, std::numeric_limits<Index>::min());
}

std::optional<Index> optional_integer(const Options& options, std::string_view name) {
  return options.is_set(name) ? std::optional(options.integer(name)) : std::nullopt;
}

}  // namespace kernvet
