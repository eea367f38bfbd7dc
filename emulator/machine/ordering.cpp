#include "emulator/machine/ordering.h"

#include <algorithm>
#include <utility>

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

void Ordering::join(Clock& into, const Clock& from) const {
  for (std::size_t warp = 0; warp < warps_.size(); ++warp) {
    into.done[warp] = std::max(into.done[warp], from.done[warp]);
    into.fenced[warp] = std::max(into.fenced[warp], from.fenced[warp]);
  }
  into.heard = std::max(into.heard, from.heard);
}

void Ordering::start_block() {
  for (Warp& warp : warps_) warp.known = {};
  pass_barrier();
}

void Ordering::pass_barrier() {
  last_barrier_ = ++now_;
  if (!std::exchange(has_news_, false)) return;
  Clock all;
  for (const Warp& warp : warps_) join(all, warp.known);
  for (Warp& warp : warps_) warp.known = all;
}

void Ordering::release(int warp, Clock& into) {
  join(into, warps_[warp].known);
  into.done[warp] = ++now_;
}

void Ordering::acquire(int warp, const Clock& from) { join(warps_[warp].known, from); }

void Ordering::fence_for_gpu(int warp) {
  Times& fenced = warps_[warp].known.fenced;
  for (int other = 0; other < warps(); ++other)
    fenced[other] = std::max(fenced[other], known_time(warp, other));
  fenced[warp] = ++now_;
  has_news_ = true;
}

void Ordering::hear(int warp, Word time) {
  if (time <= warps_[warp].known.heard) return;
  warps_[warp].known.heard = time;
  has_news_ = true;
}

bool Ordering::follows(const Accessor& who, int warp, Word lanes, Word time, bool was_read) const {
  const Warp& own = warps_[who.warp];
  if (time < last_barrier_ || time < own.known.done[warp]) return true;
  return warp == who.warp && (was_read ? own.met : own.synced).cover(who.lanes, lanes, time);
}

}  // namespace kernvet::cuda::ptx
