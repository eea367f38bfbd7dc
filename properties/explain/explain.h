// Adds to a shrunk finding the nearby cases that pass, its cause, and its remedies.
#pragma once

#include "properties/explain/finding.h"

namespace kernvet {

// Gives the i-th of a series of random cases, on which a suspected cause is tested further.
using OtherCases = std::function<Descriptor(Index)>;

// At the deadline, it leaves in the finding what it has found so far.
void explain(Finding& finding, Worker& worker, const OtherCases& others,
             const ShrinkSettings& settings);

// The same from the failing call's outputs alone, with no other call of the kernel.
void explain_alone(Finding& finding, Seconds budget);

}  // namespace kernvet
