#include "properties/draw/narrow.h"

#include <algorithm>

#include <utility>
#include "properties/draw/generator.h"
#include "properties/op/additions.h"
#include "properties/op/op.h"
#include "properties/op/own_op.h"
#include "reference/spec/checks.h"

namespace kernvet {
namespace {

void narrow_types(const Support& support, Limits& limits) {
  std::vector<DType> declared;
  declared.reserve(support.dtypes.size());
  for (const std::string& name : support.dtypes) declared.push_back(dtype_named(name).value());
  std::vector<DType> both = limits.dtypes;
  std::erase_if(both, [&](DType dtype) { return std::ranges::count(declared, dtype) == 0; });
  // If the kernel takes none of the user's types, those are still drawn, and the cases count as
  // skipped.
  if (!declared.empty() && (limits.dtypes.empty() || !both.empty()))
    limits.dtypes = limits.dtypes.empty() ? declared : both;
}

std::string text_of_pin(std::string_view name, const Pin& pin) {
  return fmt::format("{}={}", name, join({pin.begin(), pin.end()}, " or "));
}

// A user's pin replaces a kernel's list of values. It can only narrow a kernel's range or tie.
void narrow_pins(const Op& op, const Support& support, Limits& limits) {
  std::vector<std::pair<std::string, Pin>> asked;
  for (const auto& [name, pin] : support.fixed) {
    const bool binds = std::ranges::any_of(pin, [&, &own = name](const std::string& word) {
      return is_tie(op, own, word) ||
             (is_integer_setting(op, own) && word.find(':') != std::string::npos);
    });
    if (is_added(op, name) && std::erase(limits.from_model, name) > 0) limits.pinned.erase(name);
    const auto [own, is_new] = limits.pinned.try_emplace(name, pin);
    if (is_new || !binds || own->second == pin) continue;
    asked.emplace_back(name, std::exchange(own->second, pin));
    std::erase(limits.from_model, name);
  }
  for (const auto& [name, pin] : asked) {
    if (restrict(limits, op, name, pin)) continue;
    const std::string leader(limits.leader_of(op, name));
    reject("{} contradicts the kernel's {}{}", text_of_pin(name, pin),
           text_of_pin(name, support.fixed.at(name)),
           leader == name ? "" : ", with " + text_of_pin(leader, limits.pinned.at(leader)));
  }
}

void require_input(const Op& op, const TensorSpec& input, Limits& limits) {
  const auto pin = [&](const std::string& name, const Pin& values) {
    if (!restrict(limits, op, name, values)) {
      reject("{} is required, which contradicts {}", input.name,
             text_of_pin(name, limits.pinned.at(name)));
    }
  };
  bool is_pinned = false;
  for (const InputPin& each : generator_of(op).pins_with) {
    if (each.input != input.name) continue;
    pin(each.name, each.values);
    is_pinned = true;
  }
  if (input.role == Role::upstream_gradient) pin("backward", {"true"});
  if (is_pinned || input.switch_field.empty()) return;
  const auto& others = generator_of(op).second_switches;
  if (const auto other = others.find(input.name); other != others.end()) {
    if (restrict(limits, op, input.switch_field, {"true"}) ||
        restrict(limits, op, other->second, {"true"}))
      return;
  }
  const OptionSpec& field = *setting_named(op, input.switch_field);
  if (field.kind == OptionSpec::Kind::flag) return pin(input.switch_field, {"true"});
  if (!field.choices.empty())
    return pin(input.switch_field, Pin(field.choices.begin() + 1, field.choices.end()));
  if (const auto own = limits.pinned.find(field.name); own != limits.pinned.end()) {
    Pin on = own->second;
    std::erase_if(
        on, [&](const std::string& word) { return matches(Descriptor(op), field.name, word); });
    pin(input.switch_field, on);
  }
  if (!limits.is_required(field.name)) limits.required.push_back(input.switch_field);
}

// An own op's domain always holds. Its usual pins and types apply only where nobody has given
// others.
void narrow_to_own_op(const Op& op, const OwnOp& own, Limits& limits) {
  for (const auto& [name, pin] : own.domain) {
    if (!restrict(limits, op, name, pin)) {
      reject("{} contradicts the op's {}",
             text_of_pin(name, limits.pinned.at(std::string(limits.leader_of(op, name)))),
             text_of_pin(name, pin));
    }
  }
  for (const auto& [name, pin] : own.usual) limits.pinned.try_emplace(name, pin);
  if (limits.dtypes.empty()) narrow_types({.dtypes = own.dtypes}, limits);
  limits.dense = limits.dense || own.is_dense;
}

Limits narrowed_to_kernel(Limits limits, const Op& op, const BackendInfo& backend) {
  const Support& support = backend.support_for(op);
  // A kernel that fixes an added setting has asked for it, and its value overrides a model's.
  withhold_additions(limits, op, [&](std::string_view name) {
    return support.takes(op, name) || support.fixed.contains(name);
  });
  limits.additions = limits.additions.value_or(true) && support.additions;
  narrow_pins(op, support, limits);
  limits.dense = limits.dense || !support.strides;
  limits.uses_autograd = support.uses_autograd;
  limits.small = limits.small || backend.emulated;
  limits.costly_dropout = limits.costly_dropout || backend.own_dropout;
  for (const std::string& name : support.exclusive) {
    if (std::ranges::count(limits.exclusive, name) == 0) limits.exclusive.push_back(name);
  }
  narrow_types(support, limits);
  if (!support.accepts) return limits;

  const Descriptor defaults(op);
  const auto pin = [&](const Options& group, std::string_view name) {
    if (group.knows(name)) limits.pinned.try_emplace(std::string(name), 1, group.text(name));
  };
  for (const std::string_view name : defaults.options.names()) {
    if (!support.takes(name) && !is_implicit(op, name)) pin(defaults.options, name);
  }
  for (const TensorSpec& input : op.schema) {
    if (!input.switch_field.empty() && !support.takes(input.name))
      pin(defaults.fields, input.switch_field);
  }
  const auto is_taken_upstream = [&](const TensorSpec& tensor) {
    return tensor.role == Role::upstream_gradient && support.takes(tensor.name);
  };
  if (std::ranges::none_of(op.schema, is_taken_upstream)) pin(defaults.fields, "backward");
  for (const OptionSpec& field : op.fields) {
    if (field.is_on_request) pin(defaults.fields, field.name);
  }
  for (const InputPin& each : generator_of(op).pins_without) {
    if (!support.takes(each.input)) limits.pinned.try_emplace(each.name, each.values);
  }
  for (const std::string& name : support.required) {
    if (const TensorSpec* input = op.schema.find(name)) require_input(op, *input, limits);
  }
  return limits;
}

}  // namespace

Limits sized_as(const Model& model, const Op& op, Limits limits) {
  const auto own = model.settings.find(op.name);
  if (own == model.settings.end()) return limits;
  limits.brief = true;
  for (const auto& [name, values] : own->second) {
    if (limits.pinned.try_emplace(name, values).second) limits.from_model.push_back(name);
  }
  return limits;
}

Limits narrowed(Limits limits, const Op& op, const BackendInfo& backend) {
  limits = narrowed_to_kernel(std::move(limits), op, backend);
  if (const OwnOp* own = as_own(op)) narrow_to_own_op(op, *own, limits);
  return limits;
}

}  // namespace kernvet
