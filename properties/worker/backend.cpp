#include "properties/worker/backend.h"

#include <algorithm>

#include "properties/op/additions.h"
#include "properties/op/case.h"
#include "properties/op/pins.h"
#include "reference/spec/checks.h"
#include "support/clock.h"

namespace kernvet {
namespace {

void check_declaration(const Op& op, const Support& support) {
  Names takeable = Options(op.options).names();
  takeable.insert(takeable.end(), op.schema.inputs().begin(), op.schema.inputs().end());
  for (const std::string& name : support.accepts.value_or(std::vector<std::string>())) {
    if (!contains(takeable, name)) reject_unknown("input or option", name, takeable);
  }
  for (const std::string& name : support.outputs) {
    if (!contains(op.schema.outputs(), name)) reject_unknown("output", name, op.schema.outputs());
  }
  const Names types{"f32", "f16", "bf16", "f64", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "e2m1"};
  for (const std::string& name : support.dtypes) {
    if (!contains(types, name)) reject_unknown("dtype", name, types);
  }
  for (const auto& [name, choices] : support.fixed) {
    for (const std::string& choice : choices) check_pin(op, name, choice);
  }
  for (const std::string& name : support.required) {
    if (!contains(takeable, name)) reject_unknown("input or option to require", name, takeable);
    if (!support.takes(op, name)) reject("{} is required, but the kernel does not take it", name);
  }
  for (const std::string& name : support.owed) {
    if (!contains(op.schema.outputs(), name)) reject_unknown("output", name, op.schema.outputs());
  }
  for (const std::string& name : support.overwritten) {
    if (!contains(op.schema.inputs(), name))
      reject_unknown("input to overwrite", name, op.schema.inputs());
  }
}

// Choices lose the quotes that JSON gave them. A kernel whose only codes are FP4 need not take the
// option that says so.
Support with_implied_values(const Op& op, Support support) {
  for (auto& [name, words] : support.fixed) {
    const OptionSpec& spec = *setting_named(op, name);
    for (std::string& word : words) {
      if (spec.kind == OptionSpec::Kind::word && !spec.choices.empty()) std::erase(word, '"');
    }
  }
  const auto names_fp8 = [](const std::string& name) { return is_fp8(dtype_named(name).value()); };
  const bool only_fp4 = std::ranges::count(support.dtypes, "e2m1") > 0 &&
                        std::ranges::none_of(support.dtypes, names_fp8);
  for (const TensorSpec& tensor : op.schema) {
    const std::string& format = tensor.format_option;
    if (only_fp4 && !format.empty() && contains(setting_named(op, format)->choices, "e2m1"))
      support.fixed.try_emplace(format, 1, "e2m1");
  }
  if (op.imply)
    op.imply(support.fixed, [&](std::string_view name) { return support.takes(op, name); });
  return support;
}

}  // namespace

double time_calls(Index count, const std::function<void()>& call,
                  const std::function<void()>& wait) {
  if (wait) wait();
  const Clock::time_point start = Clock::now();
  for (Index i = 0; i < count; ++i) call();
  if (wait) wait();
  return Seconds(Clock::now() - start).count();
}

bool Support::takes(std::string_view name) const {
  return !accepts || std::ranges::count(*accepts, name) > 0;
}

bool Support::takes(const Op& op, std::string_view name) const {
  return takes(name) && (accepts || additions || !is_added(op, name));
}

std::optional<std::string> Support::objection(const Case& inputs) const {
  const bool takes_fp4 = additions || std::ranges::count(dtypes, "e2m1") > 0 ||
                         std::ranges::any_of(fixed, [](const auto& pin) {
                           return std::ranges::count(pin.second, "e2m1") > 0;
                         });
  for (const auto& [name, tensor] : inputs.tensors) {
    if (!takes(*inputs.op, name)) return "it does not take " + name;
    if (tensor.dtype == DType::e2m1 && !takes_fp4) return "it does not take e2m1";
  }
  for (const std::string& name : required) {
    if (contains(inputs.op->schema.inputs(), name) && !inputs.has(name)) return "it needs " + name;
  }
  for (const std::string_view name : inputs.options.names()) {
    const auto choices = fixed.find(name);
    const auto is_chosen = [&](const std::string& text) {
      if (is_tie(*inputs.op, name, text)) return true;
      const auto* integer = std::get_if<Index>(&inputs.options.value(name));
      if (const auto range = range_in(text); range && range->first < range->last)
        return integer != nullptr && range->contains(*integer);
      Options chosen = inputs.options;
      chosen.set_text(name, text);
      return chosen.value(name) == inputs.options.value(name) ||
             (!inputs.options.is_set(name) &&
              chosen.value(name) == with_defaults_resolved(inputs).options.value(name));
    };
    const bool is_taken =
        takes(*inputs.op, name) || is_implicit(*inputs.op, name) || inputs.options.is_default(name);
    const bool allowed = choices != fixed.end()
                             ? std::ranges::any_of(choices->second, is_chosen)
                             : is_taken && (takes_fp4 || !has_added_choice(inputs.options, name));
    if (!allowed) return fmt::format("it does not take {}={}", name, inputs.options.text(name));
  }
  const auto is_given = [&](const std::string& name) {
    return inputs.tensors.contains(name) ||
           (inputs.options.knows(name) && !inputs.options.is_default(name));
  };
  if (std::ranges::count_if(exclusive, is_given) > 1)
    return "it takes only one of " + join({exclusive.begin(), exclusive.end()});
  const DType first = inputs[inputs.op->schema.operands()[0]].dtype;
  const bool lists_its_kind = std::ranges::any_of(dtypes, [&](const std::string& name) {
    return is_code(dtype_named(name).value()) == is_code(first);
  });
  const auto is_coded_output = [](const TensorSpec& tensor) {
    return !tensor.is_input() && !tensor.format_option.empty();
  };
  const bool all_fp8 = std::ranges::any_of(inputs.op->schema, is_coded_output) || is_code(first);
  if (!dtypes.empty() && (lists_its_kind || !all_fp8) &&
      std::ranges::count(dtypes, name_of(first)) == 0) {
    return fmt::format("it does not take {}", name_of(first));
  }
  return std::nullopt;
}

const Support& BackendInfo::support_for(const Op& op) const {
  static const Support everything;
  const auto found = support.find(op.name);
  return found == support.end() ? everything : found->second;
}

void Backend::add(std::string_view op, Kernel kernel, const Support& support) {
  check_declaration(op_named(op), support);
  Options(op_named(op).options).merge_json(info.declared_options);
  info.support[std::string(op)] = with_implied_values(op_named(op), support);
  if (kernels.insert_or_assign(std::string(op), std::move(kernel)).second)
    info.ops.emplace_back(op);
}

std::vector<OutputSlot> slots_for(const Case& inputs, const BackendInfo& backend,
                                  const std::function<bool(std::string_view)>& wanted) {
  std::vector<OutputSlot> slots = inputs.op->plan(inputs);
  const std::vector<std::string>& declared = backend.support_for(*inputs.op).outputs;
  std::erase_if(slots, [&](const OutputSlot& slot) {
    return (slot.extra && !wanted(slot.name)) ||
           (!declared.empty() && std::ranges::count(declared, slot.name) == 0);
  });
  for (OutputSlot& slot : slots) {
    if (backend.writes_f64 && is_float(slot.dtype) && !slot.exact) slot.dtype = DType::f64;
  }
  return slots;
}

void add_outputs(Case& call, const BackendInfo& backend, bool extras) {
  for (const OutputSlot& slot : slots_for(call, backend, [&](std::string_view) { return extras; }))
    call.tensors[slot.name] = Tensor::zeros(slot.dtype, slot.shape);
}

}  // namespace kernvet
