// The happens-before relation within a cluster, kept as vector clocks. Time advances at each
// synchronization, and every access records its time. So a race is found in any order of the warps.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "emulator/machine/fault.h"

namespace kernvet::cuda::ptx {

// A block's rank is its place in its cluster. A warp's id counts through the whole cluster, as if
// each block had the most warps that it can.
inline constexpr int kMostWarps = kMostThreads / kWarp, kMostRanks = 16;
constexpr int rank_of(int warp) { return static_cast<int>(static_cast<Word>(warp) / kMostWarps); }

// Some lanes of one warp, at one instruction.
struct Accessor {
  int warp = 0;  // its id
  Word lanes = 0;
  Site site = kNoSite;
  bool is_strong = false;  // atomic, volatile or relaxed: two such accesses never race
  bool is_swap = false;    // a compare-and-swap, which validates the plain read before it
  bool is_volatile = false;
  bool accumulates = false;     // an atomic update whose result is not used, as in a sum
  bool overwrites = false;      // a strong store, or an exchange whose result is not used
  bool is_ticket = false;       // an atomic that changes a count, and uses what it was
  bool is_read_only = false;    // ld.global.nc
  bool is_bulk = false;         // by TMA, whose read a wait orders without its thread's help
  bool is_rough = false;        // see KernelLaunch::is_from_triton
  bool is_for_block = false;    // it is strong only towards its own block
  bool is_for_cluster = false;  // and towards the others of its cluster
  bool is_cached = false;       // a load that the multiprocessor's own cache may serve

  static Accessor of_thread(int rank, int thread) {
    return {rank * kMostWarps + thread / kWarp, Word{1} << thread % kWarp};
  }
  // A sum and its reset give another result in each order, though both are strong.
  template <class Write>
  bool commutes_with(const Write& other) const {
    return !(overwrites && other.accumulates) && !(accumulates && other.overwrites);
  }
  int rank() const { return rank_of(warp); }
  // These two count within its block.
  Word warp_bit() const { return Word{1} << (warp & (kMostWarps - 1)); }
  int first_thread() const { return (warp & (kMostWarps - 1)) * kWarp + std::countr_zero(lanes); }
};

class Ordering {
 public:
  // What happens before the clock's owner.
  struct Clock {
    struct Entry {
      Word done = 0;         // the earlier accesses of a warp's `lanes`
      Word fenced = 0;       // a fence for the whole GPU after those accesses
      Word lanes = 0;        // a mask, since only some of a warp's lanes may arrive at an mbarrier
      Word done_by_all = 0;  // the earlier accesses of its other lanes too
    };
    std::vector<Entry> of;  // by warp, or empty if nothing does
    Word heard = 0;         // other clusters' signals up to this time; see signals.h
    Word refreshed = 0;     // what had been heard when an acquire last emptied the cache
  };

  Ordering(int blocks, int warps_of_block);

  const std::vector<int>& warps() const { return ids_; }
  int end_of_ids() const { return static_cast<int>(warps_.size()); }
  bool has_several_blocks() const { return end_of_ids() > kMostWarps; }
  const Clock& known(int warp) const { return warps_[warp].known; }
  Word now() const { return now_; }
  Word last_barrier() const { return last_barrier_; }
  Word last_meeting(int warp) const { return warps_[warp].met.latest; }
  bool has_partial_meeting(int warp) const { return last_meeting(warp) != warps_[warp].met.whole; }

  // What `other` did before this time happens before all that `warp` does from now on.
  Word known_time(int warp, int other) const {
    return std::max(last_barrier_, warps_[warp].known.of[other].done);
  }
  // The same for lanes that may have taken no part in a wait of their warp's.
  Word known_time(const Accessor& who, int other) const { return known_time(known_to(who), other); }
  Word known_time(const Clock& clock, int other) const {
    return std::max(last_barrier_, clock.of.empty() ? 0 : clock.of[other].done);
  }

  void tick() { ++now_; }
  void start_cluster();
  void pass_barrier();  // of every warp in the cluster
  // Orders all accesses among these lanes, as __syncwarp does.
  void sync_lanes(int warp, Word lanes);
  // Orders only their reads, as a shuffle does: it waits for the lanes, but is no fence.
  void meet_lanes(int warp, Word lanes);
  // For barriers among some of the warps, for fences, and for mbarriers. The lanes also stand for
  // the lanes that they met before a release, or that they meet after an acquire.
  void release(int warp, Clock& into, Word lanes = kAllLanes);
  void acquire(int warp, const Clock& from, Word lanes = kAllLanes);
  void join(Clock& into, const Clock& from) const;
  void fence_for_gpu(int warp);
  void hear(int warp, Word time);
  void refresh_cache(int warp);

  // Whether every lane of `who` comes after what these lanes of `warp` did at `time`.
  bool follows(const Accessor& who, int warp, Word lanes, Word time, bool was_read) const;

 private:
  struct LaneClocks {
    Word whole = 0, latest = 0;
    // When two lanes last synchronized. It is made when only some lanes first do.
    std::vector<std::array<Word, kWarp>> pairs;

    void join(Word lanes, Word time);
    bool cover(Word who, Word lanes, Word time) const;
  };
  struct Warp {
    Clock known{};  // to the lanes in `informed`
    Clock known_to_others{};
    Word informed = kAllLanes;
    LaneClocks synced, met;
  };

  const Clock& known_to(const Accessor& who) const {
    const Warp& own = warps_[who.warp];
    return (who.lanes & ~own.informed) == 0 ? own.known : own.known_to_others;
  }

  std::vector<int> ids_;
  std::vector<Warp> warps_;  // by id
  bool has_news_ = false;    // a warp has fenced or heard since the last barrier
  Word now_ = 1, last_barrier_ = 1;
};

}  // namespace kernvet::cuda::ptx
