#pragma once

#include <functional>
#include <vector>

#include "properties/draw/draw.h"
#include "properties/worker/channel.h"

namespace kernvet {

// Calls to make in order. The last is the one that fails.
using Replay = std::vector<Descriptor>;

// Walks RapidCheck's shrink tree, which has no limit of its own, until the deadline. Returns
// whether it came to a case of which no simpler one fails.
bool shrink(const Replay& failing, const Limits& limits, Clock::time_point deadline,
            const std::function<bool(const Replay&)>& still_fails);

}  // namespace kernvet
