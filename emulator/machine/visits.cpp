#include "emulator/machine/visits.h"

#include <fmt/core.h>

#include "emulator/machine/block.h"

namespace kernvet::cuda::ptx {

bool Visits::is_known_to_run(const Accessor& who) const {
  if (block_.cluster.barrier.most_waits_in(who.rank()) > 0) return true;
  const auto known =
      std::span(block_.ordering.known(who.warp).of).subspan(block_.warp(0).id, block_.warp_count());
  return std::ranges::any_of(known, [](const auto& entry) { return entry.done != 0; });
}

Fault Visits::too_late(const Accessor& who) const {
  return {Fault::Kind::race,
          fmt::format("uses the memory of the block with rank {}, which may have ended: that block "
                      "waits at no barrier for this use",
                      block_.rank),
          who.first_thread()};
}

void Visits::note(const Accessor& who) {
  if (!latest_.contains(who.warp) && !is_known_to_run(who)) {
    throw Fault(
        Fault::Kind::race,
        fmt::format("uses the memory of the block with rank {}, which may not have started: "
                    "no cluster barrier comes before this",
                    block_.rank),
        who.first_thread());
  }
  if (block_.live_warps() == 0) throw too_late(who);
  latest_[who.warp] = {who, block_.ordering.now(), block_.cluster.barrier.arrivals_of(who.warp)};
}

// Even a relaxed barrier keeps the block from ending.
void Visits::require_all_ended() const {
  Cluster& cluster = block_.cluster;
  for (const auto& [warp, visit] : latest_) {
    if (visit.time < block_.ordering.known_time(block_.exited, warp) ||
        visit.arrivals < cluster.barrier.most_waits_in(block_.rank))
      continue;
    cluster.block(visit.who.rank()).blame(visit.who.first_thread(), visit.who.site);
    throw too_late(visit.who);
  }
}

}  // namespace kernvet::cuda::ptx
