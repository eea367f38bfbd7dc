// barrier.cluster, at which a warp arrives and later waits. Warps that have ended count as arrived.
#pragma once

#include "emulator/machine/ordering.h"

namespace kernvet::cuda::ptx {

class ClusterBarrier {
 public:
  // With `waits_at_once`, the warp does nothing until the barrier is complete.
  struct Arrival {
    bool is_relaxed, waits_at_once;
  };

  explicit ClusterBarrier(Ordering& ordering) : ordering_(ordering) {}

  void reset();
  // These two throw Fault. `fenced` is what a relaxed arrival releases.
  void arrive(const Accessor& who, Arrival how, const Ordering::Clock& fenced);
  bool try_wait(const Accessor& who);
  void note_exit(int warp);

  Word arrivals_of(int warp) const { return warps_[warp].arrivals; }
  Word most_waits_in(int rank) const { return most_waits_[rank]; }
  std::string describe() const;  // "which warp 3 of the block with rank 1 never reaches"

 private:
  struct Member {
    Word arrivals = 0, waits = 0;
    bool has_exited = false;
  };

  void end_phase_if_complete();

  Ordering& ordering_;
  std::vector<Member> warps_;  // by id
  std::array<Word, kMostRanks> most_waits_{};
  Word phase_ = 0;
  std::size_t missing_ = 0, live_ = 0;
  bool orders_all_ = true;  // every arrival of this phase releases, and waits at once
  Ordering::Clock arrived_, released_;
};

}  // namespace kernvet::cuda::ptx
