// A block's sixteen barriers. Threads that have ended count as arrived, as on a GPU, so returning
// early is sound. A thread that skips a barrier and runs the code after it is a race.
#pragma once

#include <array>
#include <map>

#include "emulator/machine/ordering.h"
#include "emulator/ptx/kernel.h"

namespace kernvet::cuda::ptx {

// The payload of a barrier's step. The step's sources are the barrier's number, its count of
// threads (0 for all) and a predicate to reduce.
struct BarrierUse {
  enum class Reduction : std::uint8_t { count, all, any };

  bool is_aligned;      // all lanes of a warp must be at this same instruction
  bool only_arrives;    // the warp goes on without waiting
  Reduction reduction;  // for bar.red, which has a result
};

class Barriers {
 public:
  explicit Barriers(Block& block) : block_(block) {}

  void reset();
  // Called when every lane of the warp is at a barrier. This and `resolve` throw Fault.
  void arrive(Warp& warp);
  // Called when no warp can run. It releases those that wait only for threads that have ended.
  void resolve();

  void note_exit(int thread, Site last_access) {
    accesses_before_exit_.try_emplace(last_access, thread);
  }

 private:
  struct Barrier {
    Word arrived = 0, waiting = 0;  // warps
    Word arrivals = 0;              // a warp that does not wait may arrive again
    Word threads = 0, voters = 0, votes = 0;
    Site site = 0;
    int first_thread = 0;
    Ordering::Clock clock{};
  };

  bool is_partial(const Barrier& barrier) const;  // some warps of the cluster take no part
  bool is_complete(const Barrier& barrier) const;
  void complete(Barrier& barrier);

  Block& block_;
  std::array<Barrier, 16> barriers_;
  std::map<Site, int> accesses_before_exit_;  // each exited thread's last access, and that thread
};

}  // namespace kernvet::cuda::ptx
