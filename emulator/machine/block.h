// One block of a launch. Its warps take turns in a random order, each until it has to wait. It
// needs no stack of its own, so a block that waits for another can be set aside.
#pragma once

#include <deque>
#include <random>
#include <set>

#include "emulator/machine/async_copies.h"
#include "emulator/machine/barriers.h"
#include "emulator/machine/grid.h"
#include "emulator/machine/mbarriers.h"
#include "emulator/machine/tensor_map.h"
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
  std::map<Wide, std::array<std::byte, TensorMap::kBytes>> acquired_maps;
};

// The registers that setmaxnreg moves between warps, counted for one lane.
struct RegisterPool {
  std::array<int, kMostThreads / kWarp> held;  // by warp
  int spare = 0;
};

class Block {
 public:
  explicit Block(const Grid& its_grid);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  void start(Word index, std::uint64_t seed);
  // Gives a warp a turn, and returns false once all have ended. Throws Fault or Lacking.
  bool advance();
  [[noreturn]] void give_up(const std::string& reason);  // throws a Fault of the kind hang

  Word index() const { return index_; }
  Warp& warp(int index) { return warps_[index]; }
  Word live_warps() const;
  // Makes this the place that the next fault is reported at.
  void blame(int thread, Site site);
  // Something has happened that a warp may be waiting for.
  void note_progress() { idle_turns_.fill(0); }

  const Grid& grid;
  Ordering ordering;
  SharedMemory shared;
  GlobalMemory::Writer writer;
  Barriers barriers;
  Mbarriers mbarriers;
  std::vector<AsyncCopies> copies;  // by warp
  std::vector<Wgmmas> wgmmas;       // by warp, if the kernel has asynchronous work
  Tma tma;
  RegisterPool register_pool;
  Ordering::Clock fenced{};                   // the accesses that the block's fences have released
  std::map<Site, std::optional<Fork>> forks;  // those that an undefined value has steered
  std::set<Site> guards_of_atomics;           // see is_guard_of_atomic
  Counts counts;                              // since its start
  Index polls = 0;                            // loops that made a strong read

 private:
  [[noreturn]] void report(const Fault& fault) const;
  void report_late_writer();
  void take_turn(Warp& warp);
  void require_no_copy_in_flight();

  std::array<int, kMostThreads / kWarp> idle_turns_{};  // each warp's turns of fruitless waiting
  std::deque<Warp> warps_;
  Warp* current_ = nullptr;
  Word index_ = 0;
  std::minstd_rand random_;
};

}  // namespace kernvet::cuda::ptx
