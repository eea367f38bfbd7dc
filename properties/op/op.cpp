#include "properties/op/op.h"

#include <algorithm>
#include <set>

#include "properties/op/descriptor.h"
#include "properties/op/sampling.h"
#include "properties/op/schema_defaults.h"
#include "reference/spec/checks.h"

namespace kernvet {
namespace {

// OptionSpecs only refer to their names, so the op keeps the text beside them.
void copy_texts(Op& op) {
  const auto texts = std::make_shared<std::set<std::string, std::less<>>>();
  const auto keep = [&](std::string_view& text) { text = *texts->emplace(text).first; };
  for (OptionSpecs* specs : {&op.options, &op.fields}) {
    for (OptionSpec& spec : *specs) {
      keep(spec.name);
      keep(spec.pinned_with);
      keep(spec.added_for);
      std::ranges::for_each(spec.choices, keep);
      std::ranges::for_each(spec.added_choices, keep);
    }
  }
  op.texts = texts;
}

void check_complete(const Op& op) {
  const Checks check(op.name);
  if (!op.reference) check.fail("the definition has neither sheets nor a reference");
  if (op.schema.operands().empty()) check.fail("the schema marks no input as an operand");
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

void derive_from_sheets(Op& op) {
  op.reference = [sheets = op.sheets](const Case& call, const reference::Precision& precision) {
    return reference::assembled(sheets(call, precision));
  };
  op.pieces = [sheets = op.sheets](const Case& call, const reference::Precision& precision,
                                   const Sampling& sampling, const reference::PieceVisitor& visit) {
    visit_sheets(sheets(call, precision), call, sampling, visit);
  };
}

void complete_plan(Op& op) {
  op.plan = [validate = op.validate, forward = op.plan](const Case& call) {
    if (validate) validate(call);
    std::vector<OutputSlot> slots = forward ? forward(call) : plan_from_schema(call);
    add_gradients(call, slots);
    for (OutputSlot& slot : slots) slot.extra = call.op->schema.at(slot.name).is_extra;
    return slots;
  };
}

void complete_generate(Op& op) {
  op.generate = [own = op.generate](const Descriptor& descriptor, Case& call) {
    own ? own(descriptor, call) : generate_from_schema(descriptor, call);
    for (const auto& [name, tensor] : call.tensors) call.op->schema.at(name);
  };
}

}  // namespace

Op make_op(Op op) {
  op.options = with_kernel_options(std::move(op.options));
  if (op.fields.empty()) op.fields = fields_from(op.schema);
  copy_texts(op);
  if (op.sheets) derive_from_sheets(op);
  if (!op.own) complete_plan(op);
  complete_generate(op);
  if (op.python.positional < 0)
    op.python.positional = std::ranges::count(op.schema, Role::input, &TensorSpec::role);
  check_complete(op);
  return op;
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
  own.push_back(OptionSpec::text("requires_grad").as(OptionSpec::Use::detail));
  own.push_back(OptionSpec::flag("extras"));
  own.push_back(OptionSpec::text("relation").as(OptionSpec::Use::detail));
  own.push_back(OptionSpec::flag("sample").as(OptionSpec::Use::sampling));
  families.insert(families.end(), {"bulk", "bulk_offset", "hollow"});
  own.push_back(OptionSpec::word("values", std::move(families)).as(OptionSpec::Use::detail));
  own.push_back(OptionSpec::unsigned64("data").as(OptionSpec::Use::detail));
  return own;
}

bool is_implicit(const Op& op, std::string_view option) {
  const Options options(op.options);
  return options.knows(option) && options.spec(option).is_implicit;
}

}  // namespace kernvet
