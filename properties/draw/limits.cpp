#include "properties/draw/limits.h"

#include <algorithm>
#include <cstdlib>

#include "properties/draw/generator.h"
#include "reference/spec/checks.h"

namespace kernvet {
namespace {

Index integer_or_unset(const Descriptor& descriptor, std::string_view name) {
  const auto* value = std::get_if<Index>(&descriptor.value(name));
  return value != nullptr ? *value : kUnset;
}

bool holds(const Agreement& agreement, const Descriptor& descriptor) {
  return agreement.holds(integer_or_unset(descriptor, agreement.first),
                         integer_or_unset(descriptor, agreement.second));
}

bool is_allowed(const Descriptor& descriptor, const Limits& limits, const OptionSpec& spec) {
  const Pin pin = limits.pin_of(spec);
  for (const std::string& word : pin) {
    if (matches(descriptor, spec.name, word)) return true;
  }
  return pin.empty();
}

bool are_pins_met(const Descriptor& descriptor, const Limits& limits) {
  for (const OptionSpecs* specs : {&descriptor.op->fields, &descriptor.op->options}) {
    for (const OptionSpec& spec : *specs) {
      if (!is_allowed(descriptor, limits, spec)) return false;
    }
  }
  return true;
}

// Lists allowed values of a size, starting with those nearest to its present value. The smallest
// allowed values are always included, so whether two sizes can agree does not depend on the case.
Integers values_to_try(const Descriptor& descriptor, const Limits& limits, std::string_view name,
                       const Integers& of_partner = {}) {
  constexpr Index kEachWay = 128;
  const OptionSpec& spec = *setting_named(*descriptor.op, limits.leader_of(*descriptor.op, name));
  const Index now = integer_or_unset(descriptor, name);
  Pin pin = limits.pin_of(spec);
  Integers values{now};
  const bool is_free = pin.empty() || is_tie(*descriptor.op, spec.name, pin[0]);
  if (is_free) {
    pin = {Range{1, Index{1} << 32}.text()};
    for (const Index value : of_partner) values.insert(values.end(), {value, 2 * value});
  }
  for (const std::string& word : pin) {
    const std::optional<Range> range = range_in(word);
    for (Index i = 0; range && i < kEachWay; ++i) {
      for (const Index value :
           {range->first + i * range->step, now + i * range->step, now - i * range->step})
        values.push_back(range->nearest(value));
    }
  }
  std::erase_if(values, [&](Index value) { return value != now && value < spec.least; });
  std::sort(values.begin(), values.end(), [&](Index a, Index b) {
    return std::pair(std::abs(a - now), a) < std::pair(std::abs(b - now), b);
  });
  values.erase(std::unique(values.begin(), values.end()), values.end());
  return values;
}

bool make_agree(const Agreement& agreement, Descriptor& descriptor, const Limits& limits) {
  const Integers firsts = values_to_try(descriptor, limits, agreement.first,
                                        values_to_try(descriptor, limits, agreement.second));
  const Integers seconds = values_to_try(descriptor, limits, agreement.second);
  for (const Index first : firsts) {
    for (const Index second : seconds) {
      if (!agreement.holds(first, second)) continue;
      Descriptor changed = descriptor;
      if (first != kUnset) set_with_ties(changed, limits, agreement.first, first);
      if (second != kUnset) set_with_ties(changed, limits, agreement.second, second);
      if (!holds(agreement, changed) || !are_pins_met(changed, limits)) continue;
      descriptor = changed;
      return true;
    }
  }
  return false;
}

std::string describe_pin(const Op& op, const Limits& limits, std::string_view name) {
  const Pin pin = limits.pin_of(*setting_named(op, name));
  if (pin.empty()) return fmt::format("any {}", name);
  const std::string text = fmt::format("{}={}", name, join({pin.begin(), pin.end()}, " or "));
  const std::string_view leader = limits.leader_of(op, name);
  return leader == name || !limits.pinned.contains(leader) || limits.leader_of(op, leader) != leader
             ? text
             : text + " with " + describe_pin(op, limits, leader);
}

}  // namespace

Pin Limits::pin_of(const OptionSpec& spec) const {
  if (const auto own = pinned.find(spec.name); own != pinned.end()) return own->second;
  const auto followed = pinned.find(spec.pinned_with);
  if (followed == pinned.end() || followed->second == Pin{std::string(spec.name)}) return {};
  return {std::string(spec.pinned_with)};
}

std::string_view Limits::leader_of(const Op& op, std::string_view name) const {
  Names chain;
  while (!contains(chain, name)) {
    chain.push_back(name);
    const OptionSpec* spec = setting_named(op, name);
    const Pin pin = spec != nullptr ? pin_of(*spec) : Pin();
    if (pin.size() != 1 || !is_tie(op, name, pin[0])) return name;
    name = setting_named(op, pin[0])->name;
  }
  return *std::min_element(std::find(chain.begin(), chain.end(), name),
                           chain.end());  // the ties form a cycle
}

bool Limits::is_required(std::string_view field) const {
  return std::find(required.begin(), required.end(), field) != required.end();
}

bool Limits::allows(DType dtype) const {
  return dtypes.empty() ? dtype != DType::f64 : std::ranges::count(dtypes, dtype) > 0;
}

std::vector<DType> Limits::fp8_types() const {
  std::vector<DType> types = dtypes;
  std::erase_if(types, [](DType dtype) { return !is_fp8(dtype); });
  return types;
}

std::vector<DType> Limits::working_types() const {
  std::vector<DType> types = dtypes;
  std::erase_if(types, is_code);
  return types;
}

bool is_within(const Descriptor& descriptor, const Limits& limits) {
  for (const std::string& field : limits.required) {
    if (descriptor.is_default(field)) return false;
  }
  for (const Agreement& agreement : generator_of(*descriptor.op).agreements) {
    if (!holds(agreement, descriptor)) return false;
  }
  return (limits.working_types().empty() || limits.allows(descriptor.dtype()) ||
          limits.pinned.contains("dtype")) &&
         are_pins_met(descriptor, limits);
}

void set_with_ties(Descriptor& descriptor, const Limits& limits, std::string_view name,
                   const OptionValue& value) {
  if (descriptor.value(name) == value) return;
  descriptor.set(name, value);
  const Op& op = *descriptor.op;
  for (const OptionSpecs* specs : {&op.fields, &op.options}) {
    for (const OptionSpec& spec : *specs) {
      for (const std::string& word : limits.pin_of(spec)) {
        if (!is_tie(op, spec.name, word) || is_allowed(descriptor, limits, spec)) continue;
        if (word == name) set_with_ties(descriptor, limits, spec.name, value);
        if (spec.name == name) set_with_ties(descriptor, limits, word, value);
      }
    }
  }
}

std::optional<Index> nearest_in(const Pin& pin, Index value) {
  std::optional<Index> nearest;
  for (const std::string& word : pin) {
    const std::optional<Range> range = range_in(word);
    if (range && (!nearest || std::abs(range->nearest(value) - value) < std::abs(*nearest - value)))
      nearest = range->nearest(value);
  }
  return nearest;
}

void reconcile(Descriptor& descriptor, const Limits& limits) {
  const Op& op = *descriptor.op;
  for (const Agreement& agreement : generator_of(op).agreements) {
    if (holds(agreement, descriptor) || make_agree(agreement, descriptor, limits)) continue;
    reject("the limits {} and {} contradict each other: in {}, {}",
           describe_pin(op, limits, agreement.first), describe_pin(op, limits, agreement.second),
           op.name, agreement.rule);
  }
}

void conform(Descriptor& descriptor, const Limits& limits) {
  const Op& op = *descriptor.op;
  for (const OptionSpecs* specs : {&op.fields, &op.options}) {
    for (const OptionSpec& spec : *specs) {
      if (is_allowed(descriptor, limits, spec)) continue;
      const Pin pin = limits.pin_of(spec);
      const auto nearest = spec.kind == OptionSpec::Kind::integer
                               ? nearest_in(pin, integer_or_unset(descriptor, spec.name))
                               : std::nullopt;
      if (nearest) {
        set_with_ties(descriptor, limits, spec.name, *nearest);
      } else if (is_tie(op, spec.name, pin[0])) {
        set_with_ties(descriptor, limits, spec.name, OptionValue(descriptor.value(pin[0])));
      } else {
        descriptor.set_text(spec.name, pin[0]);
      }
    }
  }
  reconcile(descriptor, limits);
}

bool restrict(Limits& limits, const Op& op, std::string_view name, const Pin& pin) {
  const std::string leader(limits.leader_of(op, name));
  const auto before = limits.pinned.find(leader);
  const bool is_free = before == limits.pinned.end() ||
                       (before->second.size() == 1 && is_tie(op, leader, before->second[0]));
  const Pin both = is_free ? pin : common_words(op, leader, before->second, pin);
  if (!both.empty()) limits.pinned[leader] = both;
  return !both.empty();
}

void withhold_additions(Limits& limits, const Op& op,
                        const std::function<bool(std::string_view)>& is_taken) {
  for (const OptionSpecs* specs : {&op.fields, &op.options}) {
    for (const OptionSpec& spec : *specs) {
      if (spec.added_for.empty() || is_taken(spec.added_for)) continue;
      const std::string name(spec.name);
      if (std::erase(limits.from_model, name) > 0) limits.pinned.erase(name);
      limits.pinned.try_emplace(name, 1, Options(*specs).text(name));
    }
  }
}

void refuse_contradictions(const Op& op, const Limits& limits) {
  Descriptor descriptor(op);
  conform(descriptor, limits);
  Names always;
  for (const std::string& name : limits.exclusive) {
    const OptionSpec& spec = *setting_named(op, name);
    const bool may_be_off = !limits.is_required(name) && is_allowed(Descriptor(op), limits, spec);
    if (!may_be_off) always.push_back(name);
  }
  if (always.size() > 1)
    reject("the limits ask for {} in every case, but the kernel takes only one of them",
           join(always, " and "));
}

bool can_draw(const Op& op, const Limits& limits) {
  if (limits.dtypes.empty() || !limits.working_types().empty()) return true;
  return std::ranges::any_of(op.schema, [&](const TensorSpec& tensor) {
    return !tensor.format_option.empty() &&
           (!limits.fp8_types().empty() ||
            contains(setting_named(op, tensor.format_option)->choices, "e2m1"));
  });
}

}  // namespace kernvet
