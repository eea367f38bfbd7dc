#include "emulator/machine/ordering.h"

#include <algorithm>
#include <utility>

namespace kernvet::cuda::ptx {
namespace {

// Adds what these lanes of a warp did before `done`, and what all of them did before `by_all`.
void add_to_clock(Ordering::Clock::Entry& entry, Word lanes, Word done, Word by_all) {
  by_all = std::max(by_all, entry.done_by_all);
  entry.lanes = (entry.done > by_all ? entry.lanes : 0) | (done > by_all ? lanes : 0);
  entry.done = std::max(entry.done, done);
  entry.done_by_all = entry.lanes == kAllLanes ? entry.done : by_all;
}

}  // namespace

Ordering::Ordering(int blocks, int warps_of_block)
    : warps_((blocks - 1) * kMostWarps + warps_of_block) {
  for (int id = 0; id < end_of_ids(); ++id) {
    if (id % kMostWarps < warps_of_block) ids_.push_back(id);
  }
}

void Ordering::LaneClocks::join(Word lanes, Word time) {
  latest = time;
  if (lanes == kAllLanes) {
    whole = time;
    return;
  }
  pairs.resize(kWarp);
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

void Ordering::meet_lanes(int warp, Word lanes) {
  Warp& own = warps_[warp];
  own.met.join(lanes, ++now_);
  if ((own.informed & lanes) != 0) own.informed |= lanes;
}

void Ordering::sync_lanes(int warp, Word lanes) {
  meet_lanes(warp, lanes);
  warps_[warp].synced.join(lanes, now_);
}

void Ordering::join(Clock& into, const Clock& from) const {
  if (from.of.empty()) return;
  into.of.resize(from.of.size());
  for (const int warp : ids_) {
    const Clock::Entry& entry = from.of[warp];
    add_to_clock(into.of[warp], entry.lanes, entry.done, entry.done_by_all);
    into.of[warp].fenced = std::max(into.of[warp].fenced, entry.fenced);
  }
  into.heard = std::max(into.heard, from.heard);
  into.refreshed = std::max(into.refreshed, from.refreshed);
}

void Ordering::start_cluster() {
  for (const int warp : ids_) {
    Clock& known = warps_[warp].known;
    known.of.assign(warps_.size(), {});
    known.heard = known.refreshed = 0;
  }
  pass_barrier();
}

void Ordering::pass_barrier() {
  last_barrier_ = ++now_;
  for (Warp& warp : warps_) warp.informed = kAllLanes;
  if (!std::exchange(has_news_, false)) return;
  Clock all;
  for (const Warp& warp : warps_) join(all, warp.known);
  for (const int warp : ids_) warps_[warp].known = all;
}

void Ordering::release(int warp, Clock& into, Word lanes) {
  const LaneClocks& met = warps_[warp].met;
  for_each_bit(met.latest > met.whole ? lanes : 0, [&](int lane) {
    for (int other = 0; other < kWarp; ++other)
      lanes |= met.pairs[lane][other] > met.whole ? Word{1} << other : 0;
  });
  join(into, warps_[warp].known);
  add_to_clock(into.of[warp], lanes, ++now_, met.whole);
}

void Ordering::acquire(int warp, const Clock& from, Word lanes) {
  Warp& own = warps_[warp];
  if (lanes != kAllLanes && own.informed == kAllLanes) {
    own.known_to_others = own.known;
    own.informed = 0;
  }
  if (lanes != kAllLanes) {
    own.informed |= lanes;
  } else if (own.informed != kAllLanes) {
    join(own.known_to_others, from);
  }
  join(own.known, from);
}

void Ordering::fence_for_gpu(int warp) {
  std::vector<Clock::Entry>& of = warps_[warp].known.of;
  for (const int other : ids_)
    of[other].fenced = std::max(of[other].fenced, known_time(warp, other));
  of[warp].fenced = ++now_;
  has_news_ = true;
}

void Ordering::hear(int warp, Word time) {
  if (time <= warps_[warp].known.heard) return;
  warps_[warp].known.heard = time;
  has_news_ = true;
}

void Ordering::refresh_cache(int warp) {
  Clock& known = warps_[warp].known;
  if (std::exchange(known.refreshed, known.heard) != known.heard) has_news_ = true;
}

bool Ordering::follows(const Accessor& who, int warp, Word lanes, Word time, bool was_read) const {
  const Warp& own = warps_[who.warp];
  const Clock::Entry& known = known_to(who).of[warp];
  if (time < last_barrier_ || time < known.done_by_all ||
      (time < known.done && (lanes & ~known.lanes) == 0))
    return true;
  return warp == who.warp && (was_read ? own.met : own.synced).cover(who.lanes, lanes, time);
}

}  // namespace kernvet::cuda::ptx
