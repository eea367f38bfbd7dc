// Which of a block's past accesses a thread may rely on. Time advances at each synchronization, and
// an access carries the time at which it was made. So a race is found whichever way the warps ran.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "emulator/machine/fault.h"

namespace kernvet::cuda::ptx {

// Some lanes of one warp, at one instruction.
struct Accessor {
  int warp = 0;
  Word lanes = 0;
  Site site = kNoSite;
  bool is_strong = false;  // atomic, volatile or relaxed: two such accesses never race
  bool is_swap = false;    // a compare-and-swap, which validates the plain read before it

  static Accessor of_thread(int thread) { return {thread / kWarp, Word{1} << thread % kWarp}; }
  int first_thread() const { return warp * kWarp + std::countr_zero(lanes); }
};

class Ordering {
 public:
  // For each warp, the time before which its accesses are known.
  using Clock = std::array<Word, kMostThreads / kWarp>;

  explicit Ordering(int warps) : warps_(warps) {}

  Word now() const { return now_; }
  Word last_barrier() const { return last_barrier_; }
  Word last_meeting(int warp) const { return warps_[warp].met.latest; }

  // The time before which all lanes of one warp know the other's accesses.
  Word known_time(int warp, int other) const {
    return std::max(last_barrier_, warps_[warp].known[other]);
  }

  void tick() { ++now_; }
  void pass_barrier() { last_barrier_ = ++now_; }
  // Orders all accesses among these lanes, as __syncwarp does.
  void sync_lanes(int warp, Word lanes);
  // Orders only their reads, as a shuffle does: it waits for the lanes, but is no fence.
  void meet_lanes(int warp, Word lanes) { warps_[warp].met.join(lanes, ++now_); }
  // For barriers among some of the warps, and for fences.
  void release(int warp, Clock& into);
  void acquire(int warp, const Clock& from);

  // Whether every lane of `who` comes after what these lanes of `warp` did at `time`.
  bool follows(const Accessor& who, int warp, Word lanes, Word time, bool was_read) const;

 private:
  struct LaneClocks {
    Word whole = 0, latest = 0;
    std::array<std::array<Word, kWarp>, kWarp> pairs{};  // [who knows][of whom]

    void join(Word lanes, Word time);
    bool cover(Word who, Word lanes, Word time) const;
  };
  struct Warp {
    Clock known{};
    LaneClocks synced, met;
  };

  std::vector<Warp> warps_;
  Word now_ = 1, last_barrier_ = 1;
};

}  // namespace kernvet::cuda::ptx
