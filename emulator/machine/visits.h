// The uses that other blocks of a cluster make of one block's memory. Each must come after that
// block's start and before its end, since the memory is another block's at all other times.
#pragma once

#include <map>

#include "emulator/machine/ordering.h"
#include "emulator/ptx/kernel.h"

namespace kernvet::cuda::ptx {

class Visits {
 public:
  explicit Visits(Block& block) : block_(block) {}

  void reset() { latest_.clear(); }
  // Both throw Fault. The second is called when the block has ended.
  void note(const Accessor& who);
  void require_all_ended() const;

 private:
  struct Visit {
    Accessor who;
    Word time;
    Word arrivals;  // that its warp had made at the cluster's barrier
  };

  bool is_known_to_run(const Accessor& who) const;
  Fault too_late(const Accessor& who) const;

  Block& block_;
  std::map<int, Visit> latest_;  // by warp
};

}  // namespace kernvet::cuda::ptx
