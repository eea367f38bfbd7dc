// Cases as RapidCheck sees them. Each is the root of a tree, whose branches are ever simpler cases
// within the same limits.
#pragma once

#include <rapidcheck.h>

#include "properties/draw/limits.h"

namespace kernvet {

rc::Shrinkable<Descriptor> tree_of(const Descriptor& descriptor, const Limits& limits);

// Any case of a run under these limits; see schedule.h. Every branch is a valid case.
rc::Gen<Descriptor> cases_of(const Op& op, const Limits& limits);

}  // namespace kernvet
