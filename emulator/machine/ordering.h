// The happens-before relation within a block, kept as vector clocks. Time advances at each
// synchronization, and every access records its time. So a race is found in any order of the warps.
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
  // For each warp, a time. All of that warp's earlier accesses happen before the clock's owner.
  using Clock = std::array<Word, kMostThreads / kWarp>;

  explicit Ordering(int warps) : warps_(warps) {}

  Word now() const { return now_; }
  Word last_barrier() const { return last_barrier_; }
  Word last_meeting(int warp) const { return warps_[warp].met.latest; }

  // What `other` did before this time happens before all that `warp` does from now on.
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
    std::array<std::array<Word, kWarp>, kWarp> pairs{};  // when two lanes last synchronized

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
