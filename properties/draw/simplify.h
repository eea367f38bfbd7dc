// The ways to make a case simpler: fewer options, smaller sizes, dense tensors.
#pragma once

#include <functional>
#include <vector>

#include "properties/draw/limits.h"

namespace kernvet {

using Edit = std::function<void(Descriptor&)>;

// The edits that simplify most come first. They hold a reference to `limits`.
std::vector<Edit> simplifications_of(const Descriptor& descriptor, const Limits& limits);

// Whether the edit could be made, changed the case, and left it within the limits.
bool apply_within(const Limits& limits, const Edit& edit, Descriptor& descriptor);

}  // namespace kernvet
