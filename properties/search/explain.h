// After shrinking: which nearby cases pass, and which known mistake fits every failure at hand.
#pragma once

#include "properties/search/finding.h"

namespace kernvet {

// `first` is the failure as it was met. The smallest case often fits several mistakes, and is too
// small to show a statistical one, so `others`, which are random cases, are called as further
// witnesses.
void explain(Finding& finding, const Trial& first, Worker& worker,
             const std::function<Descriptor(Index)>& others, const ShrinkSettings& settings);

}  // namespace kernvet
