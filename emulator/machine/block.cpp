#include "emulator/machine/block.h"

#include <algorithm>

namespace kernvet::cuda::ptx {
namespace {

SharedMemory::Layout shared_layout_of(const Grid& grid, int rank) {
  const Kernel& kernel = grid.kernel;
  return {.bytes = kernel.shared_bytes + static_cast<int>(grid.launch.shared_bytes),
          .granule = kernel.shared_granule,
          .rank = rank,
          .has_partial_barriers = kernel.has_partial_barriers || grid.shape.ranks() > 1,
          .gaps = kernel.shared_gaps,
          .has_async_work = kernel.has_async_work};
}

}  // namespace

Block::Block(Cluster& its_cluster, int its_rank)
    : cluster(its_cluster),
      grid(cluster.grid),
      ordering(cluster.ordering),
      counts(cluster.counts),
      rank(its_rank),
      shared(shared_layout_of(grid, rank), ordering, grid.suppressions, counts.bank_conflicts),
      writer(grid.memory, ordering, cluster.station, grid.suppressions, grid.launch.is_from_triton),
      barriers(*this),
      mbarriers(*this),
      visits(*this) {
  shared.want_copies = [this] {
    for (AsyncCopies& each : copies) each.record_all();
  };
  const Index warps = ceil_div(grid.threads, kWarp);
  copies.reserve(warps);
  for (int index = 0; index < warps; ++index)
    copies.emplace_back(shared, warps_.emplace_back(*this, index).id);
  if (grid.kernel.has_async_work) wgmmas.resize(warps);
  if (grid.kernel.has_tensor_memory) tensor_memory.emplace(*this);
}

void Block::start() {
  place = grid.shape.place_of_block(cluster.index(), rank);
  fenced = exited = {};
  shared.start_block(grid.leftover);
  if (tensor_memory) tensor_memory->start_block();
  writer.start_block(cluster.index(), rank);
  barriers.reset();
  mbarriers.reset();
  visits.reset();
  for (AsyncCopies& each : copies) each.reset();
  for (Wgmmas& each : wgmmas) each.reset(grid.kernel, shared.async());
  if (grid.kernel.has_async_work) tma.stores.assign(grid.threads, {});
  tma.acquired_maps.clear();
  register_pool.held.fill(grid.kernel.registers_at_launch);
  register_pool.spare = 0;
  for (Warp& warp : warps_) warp.start();
}

Word Block::live_warps() const {
  Word live = 0;
  for (const Warp& warp : warps_) live |= warp.live != 0 ? Word{1} << warp.index : 0;
  return live;
}

void Block::note_exit(const Warp& warp) {
  copies[warp.index].land_all(kAllLanes, [](auto...) {});
  if (ordering.has_several_blocks()) ordering.release(warp.id, exited);
  cluster.barrier.note_exit(warp.id);
}

// A copy that outlives its block would touch the shared memory of the next block.
void Block::require_no_copy_in_flight() {
  const AsyncWork* copy = shared.async().unfinished_copy(exited);
  if (copy == nullptr) return;
  const Accessor& who = copy->starter;
  cluster.block(who.rank()).blame(who.first_thread(), who.site);
  throw Fault(Fault::Kind::race,
              "starts a copy that no thread" + name_of_other_block(rank, who) +
                  " waits for before the block ends",
              who.first_thread());
}

void Block::go_on_if_stopped() {
  if (std::ranges::any_of(warps_, &Warp::can_run)) return;
  barriers.resolve();
  if (live_warps() != 0) return;
  require_no_copy_in_flight();
  visits.require_all_ended();
  if (tensor_memory) tensor_memory->require_all_freed();
}

}  // namespace kernvet::cuda::ptx
