#pragma once

#include <chrono>

namespace kernvet {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// Saturates, so that a huge duration means never.
inline Clock::time_point after(Seconds duration) {
  if (duration > std::chrono::years(10)) return Clock::time_point::max();
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(duration);
}

}  // namespace kernvet
