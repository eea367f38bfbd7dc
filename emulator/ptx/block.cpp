#include "emulator/ptx/block.h"

#include <fmt/core.h>

#include <algorithm>

namespace kernvet::cuda::ptx {
namespace {

int warps_of(const Grid& grid) { return (grid.threads + kWarp - 1) / kWarp; }

emulated::SharedMemory::Layout shared_layout_of(const Grid& grid) {
  emulated::SharedMemory::Layout layout = grid.kernel.shared;
  layout.bytes += static_cast<int>(grid.launch.shared_bytes);
  layout.read_histories = grid.kernel.has_partial_barriers ? warps_of(grid) : 1;
  layout.has_rough_copies = grid.launch.is_from_triton;
  return layout;
}

}  // namespace

Block::Block(const Grid& its_grid)
    : grid(its_grid),
      ordering(warps_of(grid)),
      shared(shared_layout_of(grid), ordering),
      writer(grid.memory, ordering),
      barriers(*this) {
  for (int index = 0; index < warps_of(grid); ++index) warps_.emplace_back(*this, index);
}

void Block::start(Word index, std::uint64_t seed) {
  index_ = index;
  random_.seed(seed + index);
  random_.discard(2);  // its first numbers are much alike for neighbouring seeds
  counts = {};
  polls = 0;
  ordering.pass_barrier();
  shared.start_block();
  writer.start_block(index);
  barriers.reset();
  for (Warp& warp : warps_) warp.start();
}

Word Block::live_warps() const {
  Word live = 0;
  for (const Warp& warp : warps_) live |= warp.live != 0 ? Word{1} << warp.index : 0;
  return live;
}

void Block::blame(int thread, Site site) {
  current_ = &warps_[thread / kWarp];
  current_->site = site;
}

void Block::report(const Fault& fault) const {
  const int thread = fault.thread >= 0 ? fault.thread : current_->thread(0);
  std::string text = fmt::format("in {}, block {}, thread {} {}\n  at {}", short_name(grid.kernel),
                                 emulated::coordinates_of(index_, grid.launch.blocks),
                                 emulated::coordinates_of(thread, grid.launch.threads),
                                 fault.what(), describe_site(grid.kernel, current_->site));
  if (fault.other != emulated::kNoSite) {
    text += fmt::format("\n  {} at {}",
                        fault.kind == Fault::Kind::race ? "the other was" : "which was read",
                        describe_site(grid.kernel, fault.other));
  }
  throw Fault(fault.kind, text, thread);
}

void Block::give_up(const std::string& reason) {
  Warp& warp = *std::ranges::max_element(warps_, {}, &Warp::can_run);
  const Warp::Path path = warp.paths.empty() ? Warp::Path{0, 1} : warp.paths[0];
  const int thread = warp.thread(std::countr_zero(path.lanes));
  blame(thread, path.site);
  report({Fault::Kind::hang, reason, thread});
}

bool Block::advance() try {
  const std::size_t first = random_() % warps_.size();
  for (std::size_t i = 0; i < warps_.size(); ++i) {
    Warp& warp = warps_[(first + i) % warps_.size()];
    if (!warp.can_run()) continue;
    current_ = &warp;
    warp.run();
    return true;
  }
  barriers.resolve();
  return live_warps() != 0;
} catch (const Fault& fault) {
  writer.let_go();
  report(fault);
} catch (const Lacking& lacking) {
  throw Lacking(fmt::format("the emulator lacks {}, which {} runs\n  at {}", lacking.what(),
                            short_name(grid.kernel), describe_site(grid.kernel, current_->site)));
}

}  // namespace kernvet::cuda::ptx
