// One block of a launch: its warps, and the memories and barriers that they share.
#pragma once

#include <deque>
#include <set>

#include "emulator/machine/async_copies.h"
#include "emulator/machine/barriers.h"
#include "emulator/machine/cluster.h"
#include "emulator/machine/mbarriers.h"
#include "emulator/machine/tensor_map.h"
#include "emulator/machine/tensor_memory.h"
#include "emulator/machine/visits.h"
#include "emulator/machine/warp.h"
#include "emulator/machine/wgmmas.h"
#include "emulator/ptx/fork.h"

namespace kernvet::cuda::ptx {

// What a block's bulk copies keep from one instruction to the next.
struct Tma {
  struct Stores {
    std::vector<Word> commits;  // the time of each group
    Progress* finished = nullptr;
  };
  std::vector<Stores> stores;  // by thread
  // The tensor maps in global memory, by address, as the block's last fence for each found it.
  std::map<Wide, TensorMap::Bytes> acquired_maps;
};

// The registers that setmaxnreg moves between warps, counted for one lane.
struct RegisterPool {
  std::array<int, kMostWarps> held;  // by warp
  int spare = 0;
};

class Block {
 public:
  Block(Cluster& its_cluster, int its_rank);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  void start();
  void note_exit(const Warp& warp);
  // If none of its warps can run, this releases those at barriers, or ends the block. Throws Fault.
  void go_on_if_stopped();

  int warp_count() const { return static_cast<int>(warps_.size()); }
  Warp& warp(int index) { return warps_[index]; }
  Word live_warps() const;
  // Makes this the place that the next fault is reported at.
  void blame(int thread, Site site) { cluster.blame(warps_[thread / kWarp], site); }

  Cluster& cluster;
  // These three are its cluster's.
  const Grid& grid;
  Ordering& ordering;
  Counts& counts;
  const int rank;
  Extent place{};  // in the grid
  SharedMemory shared;
  std::optional<TensorMemory> tensor_memory;  // if the kernel uses it
  GlobalMemory::Writer writer;
  Barriers barriers;
  Mbarriers mbarriers;
  Visits visits;
  std::vector<AsyncCopies> copies;  // by warp
  std::vector<Wgmmas> wgmmas;       // by warp, if the kernel has asynchronous work
  Tma tma;
  RegisterPool register_pool;
  Ordering::Clock fenced;  // the accesses that the block's fences have released
  Ordering::Clock exited;  // what its ended warps did and knew, if the cluster has other blocks
  std::map<Site, std::optional<Fork>> forks;  // those that an undefined value has steered
  std::set<Site> guards_of_atomics;           // see is_guard_of_atomic

 private:
  void require_no_copy_in_flight();

  std::deque<Warp> warps_;
};

}  // namespace kernvet::cuda::ptx
