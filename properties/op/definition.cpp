#include "properties/op/definition.h"

#include <algorithm>
#include <set>

#include "properties/op/descriptor.h"
#include "properties/op/sampling.h"
#include "properties/op/schema_defaults.h"
#include "reference/spec/checks.h"
#include "released/op_adapter.h"

namespace kernvet {
namespace {

// OptionSpecs only refer to their names, so the text is kept beside them.
struct OwnedDefinition {
  OpDefinition definition;
  std::set<std::string, std::less<>> texts;

  void own(OptionSpecs& specs) {
    const auto keep = [&](std::string_view& text) { text = *texts.emplace(text).first; };
    for (OptionSpec& spec : specs) {
      keep(spec.name);
      keep(spec.pinned_with);
      keep(spec.added_for);
      std::ranges::for_each(spec.choices, keep);
      std::ranges::for_each(spec.added_choices, keep);
    }
  }
};

void check_complete(const OpDefinition& op) {
  const Checks check(op.name);
  if (!op.reference) check.fail("the definition has neither sheets nor a reference");
  if (std::ranges::none_of(op.schema, &TensorSpec::is_operand))
    check.fail("the schema marks no input as an operand");
  const Options fields(op.fields), options(op.options);
  const auto declared = [&](const std::string& name, bool is_known) {
    if (!name.empty() && !is_known) check.fail("'{}' is used but not declared", name);
  };
  for (const TensorSpec& tensor : op.schema) {
    declared(tensor.switch_field, fields.knows(tensor.switch_field));
    declared(tensor.format_option, options.knows(tensor.format_option));
  }
  for (const auto& [name, size] : op.model_sizes)
    declared(name, fields.knows(name) || options.knows(name));
  for (const std::string& name : op.examples.cancelling_outputs)
    declared(name, op.schema.find(name) != nullptr);
  for (const auto& [usual, meanings] : op.python.usual) {
    for (const std::string& name : meanings)
      declared(name, op.schema.find(name) != nullptr || options.knows(name));
  }
}

void derive_from_sheets(OpDefinition& op) {
  op.reference = [sheets = op.sheets](const Case& call, const reference::Precision& precision) {
    return reference::assembled(sheets(call, precision));
  };
  op.pieces = [sheets = op.sheets](const Case& call, const reference::Precision& precision,
                                   const Sampling& sampling, const reference::PieceVisitor& visit) {
    visit_sheets(sheets(call, precision), call, sampling, visit);
  };
}

void complete_plan(OpDefinition& op) {
  op.plan = [validate = op.validate, forward = op.plan](const Case& call) {
    if (validate) validate(call);
    std::vector<OutputSlot> slots = forward ? forward(call) : plan_from_schema(call);
    add_gradients(call, slots);
    for (OutputSlot& slot : slots) slot.extra = schema_of(*call.op).at(slot.name).is_extra;
    return slots;
  };
}

void complete_generate(OpDefinition& op) {
  op.generate = [own = op.generate](const Descriptor& descriptor, Case& call) {
    own ? own(descriptor, call) : generate_from_schema(descriptor, call);
    for (const auto& [name, tensor] : call.tensors) schema_of(*call.op).at(name);
  };
}

}  // namespace

Op make_op(OpDefinition definition) {
  const auto owned = std::make_shared<OwnedDefinition>(OwnedDefinition{std::move(definition)});
  OpDefinition& op = owned->definition;
  op.options = with_kernel_options(std::move(op.options));
  if (op.fields.empty()) op.fields = fields_from(op.schema);
  owned->own(op.options);
  owned->own(op.fields);
  if (op.sheets) derive_from_sheets(op);
  if (!op.own) complete_plan(op);
  complete_generate(op);
  if (op.python.positional < 0)
    op.python.positional = std::ranges::count(op.schema, Role::input, &TensorSpec::role);
  check_complete(op);
  return released::view_of({owned, &op});
}

const OpDefinition& definition_of(const Op& op) {
  return op.definition ? *op.definition : released::definition_by_spelling(op);
}

bool is_backward(const Case& call) {
  return std::ranges::any_of(schema_of(*call.op), [&](const TensorSpec& tensor) {
    return tensor.role == Role::upstream_gradient && call.has(tensor.name);
  });
}

Case without_unused_backward(Case call) {
  if (call.has_gradients()) return call;
  const Schema& schema = schema_of(*call.op);
  for (const TensorSpec& tensor : schema) {
    if (tensor.role == Role::upstream_gradient ||
        schema.has_role(tensor.scale_of, Role::upstream_gradient))
      call.tensors.erase(tensor.name);
  }
  return call;
}

bool is_implicit(const Op& op, std::string_view option) {
  const Options options(definition_of(op).options);
  return options.knows(option) && options.spec(option).is_implicit;
}

}  // namespace kernvet
