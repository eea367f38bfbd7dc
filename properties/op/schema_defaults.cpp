#include "properties/op/schema_defaults.h"

#include <algorithm>

#include "properties/op/fields.h"
#include "properties/op/values.h"

namespace kernvet {

OptionSpecs fields_from(const Schema& schema) {
  OptionSpecs fields;
  const auto add = [&](const OptionSpec& field) {
    if (!Options(fields).knows(field.name)) fields.push_back(field);
  };
  for (const TensorSpec& tensor : schema) {
    for (const std::string_view symbol : split(tensor.shape, " ")) {
      if (symbol == "...") add(batch_field());
      add(symbol == "..." ? count_field("T") : width_field(symbol));
    }
  }
  for (const TensorSpec& tensor : schema) {
    if (!tensor.switch_field.empty()) add(OptionSpec::flag(tensor.switch_field));
  }
  return with_common_fields(fields, with_common_families({}));
}

BoundSizes sizes_in(const Descriptor& descriptor) {
  BoundSizes sizes;
  for (const OptionSpec& field : descriptor.fields.specs()) {
    const auto* size = std::get_if<Index>(&descriptor.fields.value(field.name));
    if (field.use != OptionSpec::Use::size || size == nullptr) continue;
    sizes.named[std::string(field.name)] = *size;
    if (field.name == "B" || field.name == "T") sizes.leading.push_back(*size);
  }
  return sizes;
}

void generate_from_schema(const Descriptor& descriptor, Case& call) {
  const Schema& schema = descriptor.op->schema;
  const BoundSizes sizes = sizes_in(descriptor);
  for (const TensorSpec& tensor : schema) {
    const std::string field =
        tensor.role == Role::upstream_gradient ? "backward" : tensor.switch_field;
    if (!tensor.is_input() || (!field.empty() && descriptor.fields.is_default(field))) continue;
    call.tensors[tensor.name] =
        draw_tensor(descriptor, tensor.name, descriptor.dtype(), schema.shape_of(tensor, sizes),
                    common_family(descriptor.family()));
  }
}

std::vector<OutputSlot> plan_from_schema(const Case& call) {
  const Schema& schema = call.op->schema;
  const BoundSizes sizes = schema.bind(call.op->name, call.tensors);
  const DType operands = call[call.op->schema.operands().front()].dtype;
  std::vector<OutputSlot> slots;
  for (const bool statistics : {false, true}) {
    for (const TensorSpec& tensor : schema) {
      if (tensor.role != Role::output || tensor.is_statistic != statistics) continue;
      slots.push_back({tensor.name, statistics ? statistics_type(operands) : operands,
                       schema.shape_of(tensor, sizes)});
    }
  }
  return slots;
}

void add_gradients(const Case& call, std::vector<OutputSlot>& slots) {
  if (!is_backward(call)) return;
  const Schema& schema = call.op->schema;
  for (const TensorSpec& tensor : schema) {
    const TensorSpec* gradient = schema.gradient_of(tensor.name);
    if (gradient == nullptr) continue;
    const auto planned = std::ranges::find(slots, tensor.name, &OutputSlot::name);
    if (planned != slots.end()) {
      slots.push_back({gradient->name, planned->dtype, planned->shape});
    } else if (const TensorView view = call[tensor.name]) {
      // The gradient of FP8 codes has the type of the first output.
      slots.push_back(
          {gradient->name, is_fp8(view.dtype) ? slots[0].dtype : view.dtype, view.shape});
    }
  }
}

}  // namespace kernvet
