#include "properties/op/op.h"

#include <algorithm>
#include <span>

#include "properties/op/definition.h"
#include "reference/numerics/number_format.h"

namespace kernvet {

TensorView Case::operator[](std::string_view name) const {
  const auto found = tensors.find(name);
  if (found == tensors.end()) return {};
  const TensorView& view = found->second;
  const auto format = op->formats.find(name);
  if (view.dtype != DType::u8 || format == op->formats.end()) return view;
  return view.retyped(dtype_named(options.word(format->second)).value());
}

TensorView Case::tensor(std::string_view name) const {
  return (*this)[schema_of(*op).at(name).name];
}

std::optional<double> Case::convention_number(std::string_view name) const {
  std::optional<double> number;
  for (const std::string_view word : split(options.word("conventions"), "+")) {
    if (word.substr(0, word.find(':')) == name) number = number_in(word);
  }
  return number;
}

bool Case::has_gradients() const {
  return std::ranges::any_of(schema_of(*op), [&](const TensorSpec& tensor) {
    return tensor.role == Role::gradient && has(tensor.name);
  });
}

Names Case::stored_outputs() const {
  Names stored = op->outputs;
  std::erase_if(stored, [&](std::string_view name) { return !has(name); });
  return stored;
}

Case Case::inputs_only() const {
  Case inputs = *this;
  std::erase_if(inputs.tensors,
                [&](const auto& named) { return !contains(op->inputs, named.first); });
  return inputs;
}

Tensor reciprocal_of(const TensorView& scales) {
  Tensor result = reference::converted(scales, DType::f64);
  for (double& scale : std::span(result.as<double>(), result.elements()))
    scale = scale == 0 ? 0 : 1 / scale;
  return result;
}

Case with_defaults_resolved(Case call) {
  if (call.op->resolve != nullptr) call.op->resolve(call);
  for (const std::string_view name : call.options.names())
    call.options.set(name, call.options.value(name));
  return call;
}

Case with_plain_scales(Case call) {
  if (!call.has_convention("inverse_scale")) return call;
  for (const TensorSpec& tensor : schema_of(*call.op)) {
    if (tensor.is_input() && !tensor.scale_of.empty() && call.has(tensor.name))
      call.tensors[tensor.name] = reciprocal_of(call.tensors[tensor.name]);
  }
  return call;
}

reference::Expectations run_reference(const Case& call, const reference::Precision& precision) {
  return call.op->reference(with_plain_scales(call), precision);
}

OptionSpecs with_kernel_options(OptionSpecs own) {
  Names presets;
  for (const auto& preset : reference::precision_presets()) presets.push_back(preset.name);
  own.push_back(OptionSpec::words("precision", presets).implicit());
  own.push_back(OptionSpec::words(
                    "conventions",
                    {"top_left", "lse_base_2", "empty_lse_inf", "empty_lse_zero", "inverse_scale",
                     "no_saturate", "empty_nan", "finite_padding", "scores_fit", "finite_input",
                     "amax_floor:NUMBER", "zero_scale:NUMBER", "scale_floor:NUMBER", "scale_even",
                     "scale_ceil", "ties_away", "ties_to_zero", "inverse_global_scale"})
                    .implicit());
  own.push_back(OptionSpec::flag("deterministic").implicit());
  return own;
}

OptionSpecs with_common_fields(OptionSpecs own, Names families) {
  own.insert(own.begin(), OptionSpec::word("dtype", {"f32", "f16", "bf16", "f64"}));
  own.push_back(OptionSpec::flag("backward"));
  own.push_back(OptionSpec::flag("extras"));
  own.push_back(OptionSpec::text("relation").as(OptionSpec::Use::detail));
  own.push_back(OptionSpec::flag("sample").as(OptionSpec::Use::sampling));
  families.insert(families.end(), {"bulk", "bulk_offset"});
  own.push_back(OptionSpec::word("values", std::move(families)).as(OptionSpec::Use::detail));
  own.push_back(OptionSpec::unsigned64("data").as(OptionSpec::Use::detail));
  return own;
}

}  // namespace kernvet
