// A hollow case has real sizes, but its large tensors are never filled and its results are never
// judged. An emulated GPU skims its launches (see emulator/machine/skimming.h), which costs about
// as much as a small case. It shows a grid that is too tall, a row that outgrows shared memory, and
// an index that overflows 32 bits.
#pragma once

#include "properties/draw/schedule.h"

namespace kernvet {

// Each size past 65,535; each product of two past 65,535; and for each two sizes, a tensor of over
// 2^32 elements; all as far as the limits allow.
std::vector<Descriptor> hollow_cases(const Op& op, const Limits& limits, std::uint64_t seed);
// A case like a hollow one, but with values, and its largest size divided as far as the limits
// allow.
Descriptor fraction_of_case(const Descriptor& hollow, Index divisor, const Limits& limits,
                            std::uint64_t seed);

}  // namespace kernvet
