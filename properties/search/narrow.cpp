#include "properties/search/narrow.h"

#include <algorithm>
#include "properties/op/definition.h"
#include "properties/search/generator.h"

namespace kernvet {
namespace {

void narrow_types(const Support& support, Limits& limits) {
  std::vector<DType> declared;
  declared.reserve(support.dtypes.size());
  for (const std::string& name : support.dtypes) declared.push_back(dtype_named(name).value());
  std::vector<DType> both = limits.dtypes;
  std::erase_if(both, [&](DType dtype) { return std::ranges::count(declared, dtype) == 0; });
  // With nothing in common, the user's types are drawn and counted as skipped.
  if (!declared.empty() && (limits.dtypes.empty() || !both.empty()))
    limits.dtypes = limits.dtypes.empty() ? declared : both;
}

}  // namespace

Limits sized_as(const Model& model, const Op& op, Limits limits) {
  const auto own = model.settings.find(op.name);
  if (own == model.settings.end()) return limits;
  limits.brief = true;
  for (const auto& [name, values] : own->second) limits.pinned.try_emplace(name, values);
  return limits;
}

Limits narrowed(Limits limits, const Op& op, const BackendInfo& backend) {
  const Support& support = backend.support_for(op);
  limits.pinned.insert(support.fixed.begin(), support.fixed.end());
  limits.dense = limits.dense || !support.strides;
  limits.small = limits.small || backend.emulated;
  limits.costly_dropout = limits.costly_dropout || backend.own_dropout;
  limits.exclusive.insert(limits.exclusive.end(), support.exclusive.begin(),
                          support.exclusive.end());
  narrow_types(support, limits);
  if (!support.accepts) return limits;

  const Descriptor defaults(op);
  const auto pin = [&](const Options& group, std::string_view name) {
    if (group.knows(name)) limits.pinned.try_emplace(std::string(name), 1, group.text(name));
  };
  for (const std::string_view name : defaults.options.names()) {
    if (!support.takes(name) && !is_implicit(op, name)) pin(defaults.options, name);
  }
  for (const auto& [input, field] : op.switches) {
    if (!support.takes(input)) pin(defaults.fields, field);
  }
  const auto is_taken_upstream = [&](const TensorSpec& tensor) {
    return tensor.role == Role::upstream_gradient && support.takes(tensor.name);
  };
  if (std::ranges::none_of(schema_of(op), is_taken_upstream)) pin(defaults.fields, "backward");
  for (const OptionSpec& field : op.fields) {
    if (field.is_on_request) pin(defaults.fields, field.name);
  }
  for (const PinWithout& each : generator_of(op).pins_without) {
    if (!support.takes(each.input)) limits.pinned.try_emplace(each.name, each.values);
  }
  return limits;
}

}  // namespace kernvet
