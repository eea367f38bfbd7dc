#include "properties/op/case.h"

#include <algorithm>
#include <span>

#include "reference/numerics/number_format.h"

namespace kernvet {

TensorView Case::operator[](std::string_view name) const {
  const std::string& format = op->schema.at(name).format_option;
  const auto found = tensors.find(name);
  if (found == tensors.end()) return {};
  const TensorView& view = found->second;
  if (view.dtype != DType::u8 || format.empty()) return view;
  return view.retyped(dtype_named(options.word(format)).value());
}

std::optional<double> Case::convention_number(std::string_view name) const {
  std::optional<double> number;
  for (const std::string_view word : split(options.word("conventions"), "+")) {
    if (word.substr(0, word.find(':')) == name) number = number_in(word);
  }
  return number;
}

bool Case::has_gradients() const {
  return std::ranges::any_of(op->schema, [&](const TensorSpec& tensor) {
    return tensor.role == Role::gradient && has(tensor.name);
  });
}

Names Case::stored_outputs() const {
  Names stored = op->schema.outputs();
  std::erase_if(stored, [&](std::string_view name) { return !has(name); });
  return stored;
}

Case Case::inputs_only() const {
  Case inputs = *this;
  std::erase_if(inputs.tensors,
                [&](const auto& named) { return !contains(op->schema.inputs(), named.first); });
  return inputs;
}

bool is_backward(const Case& call) {
  return std::ranges::any_of(call.op->schema, [&](const TensorSpec& tensor) {
    return tensor.role == Role::upstream_gradient && call.has(tensor.name);
  });
}

Case without_unused_backward(Case call) {
  if (call.has_gradients()) return call;
  const Schema& schema = call.op->schema;
  for (const TensorSpec& tensor : schema) {
    if (tensor.role == Role::upstream_gradient ||
        schema.has_role(tensor.scale_of, Role::upstream_gradient))
      call.tensors.erase(tensor.name);
  }
  return call;
}

Tensor reciprocal_of(const TensorView& scales) {
  Tensor result = reference::converted(scales, DType::f64);
  for (double& scale : std::span(result.as<double>(), result.elements()))
    scale = scale == 0 ? 0 : 1 / scale;
  return result;
}

Case with_defaults_resolved(Case call) {
  if (call.op->resolve) call.op->resolve(call);
  for (const std::string_view name : call.options.names())
    call.options.set(name, call.options.value(name));
  return call;
}

Case with_plain_scales(Case call) {
  if (!call.has_convention("inverse_scale")) return call;
  for (const TensorSpec& tensor : call.op->schema) {
    if (tensor.is_input() && !tensor.scale_of.empty() && call.has(tensor.name))
      call.tensors[tensor.name] = reciprocal_of(call.tensors[tensor.name]);
  }
  return call;
}

reference::Expectations run_reference(const Case& call, const reference::Precision& precision) {
  return call.op->reference(with_plain_scales(call), precision);
}

}  // namespace kernvet
