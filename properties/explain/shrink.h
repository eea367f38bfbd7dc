#pragma once

#include <functional>
#include <vector>

#include "properties/draw/draw.h"
#include "properties/worker/channel.h"

namespace kernvet {

// Calls to make in order. The last is the one that fails.
using Replay = std::vector<Descriptor>;

struct Shrunk {
  Replay replay;
  int steps = 0;
  bool finished = false;  // no simpler case fails; false if the budget ran out first
};

// Walks RapidCheck's shrink tree, which has no limit of its own, until the deadline.
Shrunk shrink(const Replay& failing, const Limits& limits, Clock::time_point deadline,
              const std::function<bool(const Replay&)>& still_fails);

}  // namespace kernvet
