// After shrinking: which nearby cases pass, what the cause is, and what would be a remedy.
#pragma once

#include "properties/explain/finding.h"

namespace kernvet {

// Random cases, as further witnesses.
using OtherCases = std::function<Descriptor(Index)>;

void explain(Finding& finding, Worker& worker, const OtherCases& others,
             const ShrinkSettings& settings);

}  // namespace kernvet
