#include "emulator/machine/cluster_barrier.h"

#include <fmt/core.h>

#include <utility>

namespace kernvet::cuda::ptx {

void ClusterBarrier::reset() {
  warps_.assign(ordering_.end_of_ids(), {});
  most_waits_ = {};
  phase_ = 0;
  missing_ = live_ = ordering_.warps().size();
  orders_all_ = true;
  arrived_ = released_ = {};
}

void ClusterBarrier::end_phase_if_complete() {
  if (--missing_ != 0 || live_ == 0) return;
  ++phase_;
  missing_ = live_;
  released_ = arrived_;
  if (std::exchange(orders_all_, true)) ordering_.pass_barrier();
}

void ClusterBarrier::arrive(const Accessor& who, Arrival how, const Ordering::Clock& fenced) {
  Member& own = warps_[who.warp];
  if (own.arrivals > phase_) {
    throw Fault(Fault::Kind::race, "arrives at the cluster's barrier twice, with no wait between",
                who.first_thread());
  }
  own.arrivals = phase_ + 1;
  ordering_.meet_lanes(who.warp, kAllLanes);
  how.is_relaxed ? ordering_.join(arrived_, fenced) : ordering_.release(who.warp, arrived_);
  orders_all_ = orders_all_ && !how.is_relaxed && how.waits_at_once;
  end_phase_if_complete();
}

bool ClusterBarrier::try_wait(const Accessor& who) {
  Member& own = warps_[who.warp];
  if (own.waits == own.arrivals) {
    throw Fault(Fault::Kind::hang, "waits at the cluster's barrier, at which it has not arrived",
                who.first_thread());
  }
  if (phase_ < own.arrivals) return false;
  most_waits_[who.rank()] = own.waits = own.arrivals;
  ordering_.acquire(who.warp, released_);
  return true;
}

void ClusterBarrier::note_exit(int warp) {
  --live_;
  warps_[warp].has_exited = true;
  if (warps_[warp].arrivals > phase_) return;
  if (ordering_.has_several_blocks()) ordering_.release(warp, arrived_);
  end_phase_if_complete();
}

std::string ClusterBarrier::describe() const {
  const int absent = *std::ranges::find_if(ordering_.warps(), [&](int warp) {
    return !warps_[warp].has_exited && warps_[warp].arrivals <= phase_;
  });
  return fmt::format("which warp {} of the block with rank {} never reaches", absent % kMostWarps,
                     rank_of(absent));
}

}  // namespace kernvet::cuda::ptx
