// Cases near a given one, all within the limits, for finding out what a fault depends on.
#pragma once

#include <optional>
#include <vector>

#include "properties/draw/limits.h"

namespace kernvet {

// Changes one value, and whatever is tied to it or must agree with it. Returns nothing if the
// limits do not allow that.
std::optional<Descriptor> with_value(Descriptor descriptor, const Limits& limits,
                                     std::string_view name, const OptionValue& value);

std::vector<Descriptor> reseeded(const Descriptor& descriptor, int count);
std::vector<Descriptor> in_other_families(const Descriptor& descriptor, const Limits& limits);
// The same sizes with other seeds, in other value families, and in f32.
std::vector<Descriptor> other_values_for(const Descriptor& descriptor, const Limits& limits);
// One case for each short axis, with that axis longer, and a last case with all of them longer.
std::vector<Descriptor> enlarged(const Descriptor& descriptor, const Limits& limits);

}  // namespace kernvet
