// Keeps drawn cases cheap: in size where that is free, and otherwise in how they are filled and
// judged.
#pragma once

#include "properties/draw/draw.h"
#include "properties/judge/effort.h"

namespace kernvet {

// Work is about the nanoseconds that the reference would take over the whole case.
inline constexpr double kSmallWork = 5e8;
inline constexpr double kRealWork = 5e9;  // enough for 2^16 keys of 128 channels
double work_of(const Descriptor& descriptor);

// What running the case would take, before any tensor is made.
Effort effort_of(const Descriptor& descriptor);

// Halves the sizes that are not pinned, for as long as that helps.
void halve_to_fit(Draw& draw, double most_work);

// A case of more work than this is judged on a sample, and its large inputs are filled in bulk.
void make_affordable(Draw& draw, double most_whole_work);

}  // namespace kernvet
