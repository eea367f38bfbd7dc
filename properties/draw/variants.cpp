#include "properties/draw/variants.h"

#include "properties/draw/fitting.h"
#include "properties/draw/generator.h"
#include "properties/op/values.h"
#include "support/error.h"

namespace kernvet {

std::optional<Descriptor> with_value(Descriptor descriptor, const Limits& limits,
                                     std::string_view name, const OptionValue& value) try {
  set_with_ties(descriptor, limits, name, value);
  if (!is_within(descriptor, limits)) {
    Limits held = limits;
    const auto* integer = std::get_if<Index>(&value);
    if (integer == nullptr || !restrict(held, *descriptor.op, name, {std::to_string(*integer)}))
      return std::nullopt;
    reconcile(descriptor, held);
  }
  return is_within(descriptor, limits) ? std::optional(descriptor) : std::nullopt;
} catch (const InvalidInput&) {
  return std::nullopt;
}

std::vector<Descriptor> reseeded(const Descriptor& descriptor, int count) {
  std::vector<Descriptor> all(count, descriptor);
  std::uint64_t data = descriptor.fields.unsigned64("data");
  for (Descriptor& each : all) each.set("data", ++data);
  return all;
}

std::vector<Descriptor> in_other_families(const Descriptor& descriptor, const Limits& limits) {
  std::vector<Descriptor> all;
  if (work_of(descriptor) > kSmallWork) return all;
  for (const std::string_view family : descriptor.fields.spec("values").choices) {
    if (family == descriptor.family() || is_bulk(family)) continue;
    const auto other = with_value(descriptor, limits, "values", std::string(family));
    if (other && generator_of(*descriptor.op).is_fair(*other)) all.push_back(*other);
  }
  return all;
}

std::vector<Descriptor> other_values_for(const Descriptor& descriptor, const Limits& limits) {
  std::vector<Descriptor> all;
  if (const auto wide = with_value(descriptor, limits, "dtype", std::string("f32"));
      wide && descriptor.dtype() != DType::f32)
    all.push_back(*wide);
  for (const Descriptor& each : reseeded(descriptor, 2)) {
    if (is_within(each, limits)) all.push_back(each);
  }
  for (const Descriptor& each : in_other_families(descriptor, limits)) all.push_back(each);
  return all;
}

std::vector<Descriptor> enlarged(const Descriptor& descriptor, const Limits& limits) {
  constexpr Index kShort = 200;
  const auto longer = [&](const Descriptor& from,
                          const OptionSpec& spec) -> std::optional<Descriptor> {
    const auto* size = std::get_if<Index>(&from.value(spec.name));
    if (spec.use != OptionSpec::Use::size || size == nullptr || *size > kShort) return std::nullopt;
    const Pin pin = limits.pin_of(*setting_named(*from.op, limits.leader_of(*from.op, spec.name)));
    const Index wanted = 2 * *size + (*size % 2 == 0 ? 2 : 1);  // of the same parity
    const Index allowed = nearest_in(pin, wanted).value_or(wanted);
    return allowed > *size ? with_value(from, limits, spec.name, allowed) : std::nullopt;
  };
  std::vector<Descriptor> all;
  Descriptor largest = descriptor;
  for (const OptionSpec& spec : descriptor.op->fields) {
    if (const auto one = longer(descriptor, spec)) all.push_back(*one);
    if (const auto more = longer(largest, spec); more && work_of(*more) < kSmallWork / 4)
      largest = *more;
  }
  all.push_back(largest);
  return all;
}

}  // namespace kernvet
