#include "emulator/machine/ordering.h"

#include <algorithm>

namespace kernvet::cuda::ptx {

void Ordering::LaneClocks::join(Word lanes, Word time) {
  latest = time;
  if (lanes == kAllLanes) {
    whole = time;
    return;
  }
  std::array<Word, kWarp> known{};
  for_each_bit(lanes, [&](int lane) {
    for (int other = 0; other < kWarp; ++other)
      known[other] = std::max(known[other], pairs[lane][other]);
    known[lane] = time;
  });
  for_each_bit(lanes, [&](int lane) { pairs[lane] = known; });
}

bool Ordering::LaneClocks::cover(Word who, Word lanes, Word time) const {
  if (time < whole) return true;
  if (time >= latest) return who == lanes && std::has_single_bit(who);
  bool covered = true;
  for_each_bit(who, [&](int lane) {
    for_each_bit(lanes & ~(Word{1} << lane),
                 [&](int other) { covered = covered && time < pairs[lane][other]; });
  });
  return covered;
}

void Ordering::sync_lanes(int warp, Word lanes) {
  meet_lanes(warp, lanes);
  warps_[warp].synced.join(lanes, now_);
}

void Ordering::release(int warp, Clock& into) {
  for (std::size_t other = 0; other < warps_.size(); ++other)
    into[other] = std::max(into[other], warps_[warp].known[other]);
  into[warp] = ++now_;
}

void Ordering::acquire(int warp, const Clock& from) {
  Clock& known = warps_[warp].known;
  for (std::size_t other = 0; other < warps_.size(); ++other)
    known[other] = std::max(known[other], from[other]);
}

bool Ordering::follows(const Accessor& who, int warp, Word lanes, Word time, bool was_read) const {
  const Warp& own = warps_[who.warp];
  if (time < last_barrier_ || time < own.known[warp]) return true;
  return warp == who.warp && (was_read ? own.met : own.synced).cover(who.lanes, lanes, time);
}

}  // namespace kernvet::cuda::ptx
