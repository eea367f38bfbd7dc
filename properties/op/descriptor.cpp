#include "properties/op/descriptor.h"

#include "properties/op/layouts.h"
#include "properties/op/tensor_names.h"
#include "reference/spec/checks.h"

namespace kernvet {
namespace {

constexpr std::string_view kStridesPrefix = "strides.";

Options& holder_of(Descriptor& descriptor, std::string_view name) {
  if (descriptor.fields.knows(name)) return descriptor.fields;
  if (descriptor.options.knows(name)) return descriptor.options;
  Names known = descriptor.fields.names();
  for (const std::string_view option : descriptor.options.names()) known.push_back(option);
  reject_unknown("size or option", name, known);
}

}  // namespace

void Descriptor::set(std::string_view name, OptionValue value) {
  holder_of(*this, name).set(name, std::move(value));
}

void Descriptor::set_text(std::string_view name, std::string_view text) {
  if (!name.starts_with(kStridesPrefix)) return holder_of(*this, name).set_text(name, text);
  name.remove_prefix(kStridesPrefix.size());
  const Names tensors = tensor_names(*op);
  if (!contains(tensors, name)) reject_unknown("tensor", name, tensors);
  check_layout(name, text, contains(op->schema.outputs(), name));
  strides[std::string(name)] = text;
}

const OptionValue& Descriptor::value(std::string_view name) const {
  return (fields.knows(name) ? fields : options).value(name);
}

bool Descriptor::is_default(std::string_view name) const {
  return (fields.knows(name) ? fields : options).is_default(name);
}

DType Descriptor::dtype() const { return dtype_named(fields.word("dtype")).value(); }

std::string to_string(const Descriptor& descriptor) {
  std::string text(descriptor.op->name);
  for (const Options* group : {&descriptor.fields, &descriptor.options}) {
    for (const std::string_view name : group->names()) {
      if (name == "dtype" || !group->is_default(name)) {
        text += fmt::format(" {}={}", name, group->text(name));
      }
    }
  }
  for (const auto& [tensor, layout] : descriptor.strides) {
    text += fmt::format(" {}{}={}", kStridesPrefix, tensor, layout);
  }
  return text;
}

std::string to_string(const std::vector<Descriptor>& sequence) {
  std::string text;
  for (const Descriptor& each : sequence) text += (text.empty() ? "" : "; ") + to_string(each);
  return text;
}

Case generate(const Descriptor& descriptor) {
  Case inputs(*descriptor.op);
  inputs.options = descriptor.options;
  descriptor.op->generate(descriptor, inputs);
  for (auto& [name, tensor] : inputs.tensors) {
    const auto choice = descriptor.strides.find(name);
    if (choice != descriptor.strides.end()) repeat_along_broadcast_axes(tensor, choice->second);
  }
  descriptor.op->plan(inputs);
  return inputs;
}

}  // namespace kernvet
