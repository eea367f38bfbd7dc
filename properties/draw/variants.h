// Cases near a given one, all within the limits, for finding out what a fault depends on.
#pragma once

#include <optional>
#include <vector>

#include "properties/draw/limits.h"

namespace kernvet {

// With one value changed, and whatever is tied to it or must agree with it. None if the limits do
// not allow that.
std::optional<Descriptor> with_value(Descriptor descriptor, const Limits& limits,
                                     std::string_view name, const OptionValue& value);

std::vector<Descriptor> reseeded(const Descriptor& descriptor, int count);
std::vector<Descriptor> in_other_families(const Descriptor& descriptor, const Limits& limits);
// Those two, and in f32.
std::vector<Descriptor> other_values_for(const Descriptor& descriptor, const Limits& limits);
// With each short axis in turn made longer. The last has all of them longer.
std::vector<Descriptor> enlarged(const Descriptor& descriptor, const Limits& limits);

}  // namespace kernvet
