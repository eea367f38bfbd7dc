// Many faults need two options at once, so a run counts the pairs that its judged cases combined.
#pragma once

#include <set>
#include <string>

#include "properties/draw/draw.h"

namespace kernvet {

using OptionPairs = std::set<std::pair<std::string, std::string>>;

void add_pairs(const Descriptor& descriptor, OptionPairs& pairs);

// The pairs that occur in a long run of random cases. Any other pair is taken to be impossible.
OptionPairs reachable_pairs(const Op& op, const Limits& limits);

}  // namespace kernvet
