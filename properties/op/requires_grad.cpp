#include "properties/op/requires_grad.h"

#include "support/reject.h"

namespace kernvet {
namespace {

Names inputs_with_gradients(const Schema& schema) {
  Names inputs = schema.inputs();
  std::erase_if(inputs, [&](std::string_view name) { return schema.gradient_of(name) == nullptr; });
  return inputs;
}

}  // namespace

Names differentiated_inputs(const Descriptor& descriptor) {
  const Schema& schema = descriptor.op->schema;
  Names inputs = inputs_with_gradients(schema);
  std::erase_if(inputs, [&](std::string_view name) {
    const std::string& field = schema.at(name).switch_field;
    return !field.empty() && descriptor.is_default(field);
  });
  return inputs;
}

Names gradients_left_out(const Descriptor& descriptor) {
  const std::string& field = descriptor.fields.word("requires_grad");
  if (field.empty()) return {};
  const Schema& schema = descriptor.op->schema;
  const Names inputs = inputs_with_gradients(schema);
  const Names listed = field == kNoGradients ? Names() : split(field, "+");
  for (const std::string_view name : listed) {
    if (!contains(inputs, name)) {
      reject("requires_grad is '{}'; expected none, or some of these joined by +: {}", field,
             join(inputs));
    }
  }
  Names left_out;
  for (const std::string_view input : inputs) {
    if (!contains(listed, input)) left_out.push_back(schema.gradient_of(input)->name);
  }
  return left_out;
}

}  // namespace kernvet
