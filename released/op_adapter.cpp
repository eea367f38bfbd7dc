#include "released/op_adapter.h"

#include <mutex>

#include "properties/diagnosis/diagnosis.h"
#include "properties/judge/relations.h"
#include "properties/op/tensor_names.h"
#include "properties/worker/backend.h"
#include "reference/bounds/terms.h"

namespace kernvet {
namespace released {
namespace {

const OpDefinition& behind(const Case& call) { return *call.op->definition; }

void list_tensors(const Schema& schema, Op& op) {
  for (const TensorSpec& tensor : schema) {
    (tensor.is_input() ? op.inputs : op.outputs).push_back(tensor.name);
    if (tensor.is_operand) op.operands.push_back(tensor.name);
    if (!tensor.format_option.empty()) op.formats[tensor.name] = tensor.format_option;
    if (!tensor.switch_field.empty()) op.switches.emplace_back(tensor.name, tensor.switch_field);
    if (tensor.is_input() && !tensor.backward_reads) op.unread_by_backward.push_back(tensor.name);
  }
}

void forward_optional_callbacks(const OpDefinition& own, Op& op) {
  if (own.resolve) op.resolve = [](Case& call) { behind(call).resolve(call); };
  // This one is given no case through which to find the definition.
  if (const auto* plain = own.relations.target<decltype(op.relations)>()) op.relations = *plain;
  if (own.mistakes) op.mistakes = [](const Case& call) { return behind(call).mistakes(call); };
  if (own.axes) {
    op.axes = [](const Case& call, std::string_view name) { return behind(call).axes(call, name); };
  }
  if (own.terms) {
    op.terms = [](const Case& call, std::string_view name, const std::vector<Shape>& positions) {
      return behind(call).terms(call, name, positions);
    };
  }
  if (own.flops)
    op.flops = [](const Case& call, bool backward) { return behind(call).flops(call, backward); };
}

TensorSpec spelled(const Op& op, std::string_view name) {
  const bool is_input = contains(op.inputs, name);
  TensorSpec tensor{.name = std::string(name), .role = is_input ? Role::input : Role::output};
  if (name == "d_out") tensor.role = Role::upstream_gradient;
  if (!is_input && name.starts_with("d_")) tensor.role = Role::gradient;
  if (name.starts_with("d_") && contains(tensor_names(op), name.substr(2)))
    tensor.gradient_of = name.substr(2);
  if (name.ends_with("_scale")) tensor.scale_of = name;  // of what, the name does not say
  return tensor;
}

}  // namespace

Op view_of(std::shared_ptr<const OpDefinition> definition) {
  Op op{.name = definition->name,
        .options = definition->options,
        .fields = definition->fields,
        .plan = [](const Case& call) { return behind(call).plan(call); },
        .reference =
            [](const Case& call, const reference::Precision& precision) {
              return behind(call).reference(call, precision);
            },
        .generate = [](const Descriptor& descriptor,
                       Case& call) { behind(call).generate(descriptor, call); },
        .has_stages = definition->has_stages};
  list_tensors(definition->schema, op);
  forward_optional_callbacks(*definition, op);
  op.definition = std::move(definition);
  return op;
}

const OpDefinition& definition_by_spelling(const Op& op) {
  static std::mutex guard;
  const std::lock_guard lock(guard);
  if (op.spelled_definition) return *op.spelled_definition;
  std::vector<TensorSpec> tensors;
  for (const Names* names : {&op.inputs, &op.outputs}) {
    for (const std::string_view name : *names) tensors.push_back(spelled(op, name));
  }
  OpDefinition definition{.name = std::string(op.name),
                          .schema = Schema(tensors),
                          .options = op.options,
                          .fields = op.fields,
                          .relations = op.relations};
  for (OptionSpec& option : definition.options) option.is_implicit = is_told_otherwise(option.name);
  op.spelled_definition = std::make_shared<OpDefinition>(std::move(definition));
  return *op.spelled_definition;
}

}  // namespace released

void add_gradient_slots(const Case& call, const Names& inputs, std::vector<OutputSlot>& slots) {
  for (const std::string_view name : inputs) {
    if (call.has("d_out") && call.has(name))
      slots.push_back({"d_" + std::string(name), call[name].dtype, call[name].shape});
  }
}

bool is_told_otherwise(std::string_view option) {
  return option.ends_with("_format") ||
         contains({"precision", "conventions", "deterministic", "sample_rows", "out_dtype", "seed"},
                  option);
}

}  // namespace kernvet
