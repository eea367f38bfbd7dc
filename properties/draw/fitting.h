// Keeps a drawn case affordable. Sizes that the user has not pinned are halved first. If the case
// is still large, its inputs are filled by copying runs of values, and only a sample of its outputs
// is judged.
#pragma once

#include "properties/draw/draw.h"
#include "properties/judge/effort.h"

namespace kernvet {

// A case's work is roughly the nanoseconds that the reference needs for all of its outputs.
inline constexpr double kSmallWork = 5e8;
inline constexpr double kRealWork = 5e9;  // enough for 2^16 keys of 128 channels
double work_of(const Descriptor& descriptor);

// What running the case would take, before any tensor is made.
Effort effort_of(const Descriptor& descriptor);

// Halves the sizes that are not pinned, until the work is at most `most_work` or halving no longer
// lowers it.
void halve_to_fit(Draw& draw, double most_work);

// If the case has more work than this, it is judged on a sample, and gets a bulk value family.
void make_affordable(Draw& draw, double most_whole_work);

}  // namespace kernvet
