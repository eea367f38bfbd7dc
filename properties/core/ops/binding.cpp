#include "properties/core/ops/binding.h"

namespace kernvet {

OptionSpec layout_option() { return OptionSpec::word("layout", {"bhsd", "bshd", "thd"}); }

Layout layout_of(const Options& options) {
  const std::string& name = options.word("layout");
  return name == "bhsd" ? Layout::bhsd : name == "bshd" ? Layout::bshd : Layout::thd;
}

OptionSpec format_option(std::string_view name) {
  return OptionSpec::word(name, {"e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"});
}

OptionSpec dtype_option(std::string_view name) {
  return OptionSpec::word(name, {"auto", "f32", "f16", "bf16", "f64"});
}

DType dtype_of(const Options& options, std::string_view name, DType automatic) {
  return dtype_named(options.word(name)).value_or(automatic);
}

TensorView codes_of(const Case& call, std::string_view tensor, std::string_view format) {
  const TensorView view = call[tensor];
  return view.dtype == DType::u8 ? view.retyped(dtype_of(call.options, format)) : view;
}

}  // namespace kernvet
