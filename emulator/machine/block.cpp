#include "emulator/machine/block.h"

#include <fmt/core.h>

#include <algorithm>

namespace kernvet::cuda::ptx {
namespace {

// A turn is idle if it fails a wait within this many instructions. A kernel may poll a few times
// and then go on, so only many idle turns make a deadlock.
constexpr Index kMostInIdleTurn = 64;
constexpr int kIdleTurnsOfDeadlock = 256;
constexpr int kTurnsOfLateWriter = 16;

int warps_of(const Grid& grid) { return (grid.threads + kWarp - 1) / kWarp; }

SharedMemory::Layout shared_layout_of(const Grid& grid) {
  const Kernel& kernel = grid.kernel;
  return {.bytes = kernel.shared_bytes + static_cast<int>(grid.launch.shared_bytes),
          .granule = kernel.shared_granule,
          .read_histories = kernel.has_partial_barriers ? warps_of(grid) : 1,
          .gaps = kernel.shared_gaps,
          .has_async_work = kernel.has_async_work};
}

std::string describe_wait(const Warp::Wait& wait, const Block& block) {
  switch (wait.what) {
    case Warp::Wait::For::mbarrier: return "at " + block.mbarriers.describe(wait.detail);
    case Warp::Wait::For::warpgroup:
      return fmt::format("for a wgmma that warp {} of the block never starts", wait.detail);
    default: return fmt::format("for {} more registers, which no other warp gives up", wait.detail);
  }
}

}  // namespace

Block::Block(const Grid& its_grid)
    : grid(its_grid),
      ordering(warps_of(grid)),
      shared(shared_layout_of(grid), ordering, grid.suppressions, counts.bank_conflicts),
      writer(grid.memory, ordering, grid.suppressions, grid.launch.is_from_triton),
      barriers(*this),
      mbarriers(*this),
      wgmmas(grid.kernel.has_async_work ? warps_of(grid) : 0) {
  shared.want_copies = [this] {
    for (AsyncCopies& each : copies) each.record_all();
  };
  copies.reserve(warps_of(grid));
  for (int index = 0; index < warps_of(grid); ++index) {
    warps_.emplace_back(*this, index);
    copies.emplace_back(shared, index);
  }
}

void Block::start(Word index, std::uint64_t seed) {
  index_ = index;
  random_.seed(seed + index);
  random_.discard(2);  // its first numbers are much alike for neighbouring seeds
  counts = {};
  polls = 0;
  ordering.start_block();
  fenced = {};
  shared.start_block(grid.leftover);
  ordering.pass_barrier();
  writer.start_block(index);
  barriers.reset();
  mbarriers.reset();
  for (AsyncCopies& each : copies) each.reset();
  for (Wgmmas& each : wgmmas) each.reset(grid.kernel, shared.async());
  if (grid.kernel.has_async_work) tma.stores.assign(grid.threads, {});
  tma.acquired_maps.clear();
  register_pool.held.fill(grid.kernel.registers_at_launch);
  register_pool.spare = 0;
  note_progress();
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
  std::string text = fmt::format(
      "in {}, block {}, thread {} {}\n  at {}", short_name(grid.kernel.name),
      coordinates_of(index_, grid.launch.blocks), coordinates_of(thread, grid.launch.threads),
      fault.what(), describe_site(grid.kernel, current_->site));
  if (fault.other != kNoSite) {
    text +=
        fmt::format("\n  {} at {}", fault.role_of_other, describe_site(grid.kernel, fault.other));
  }
  throw Fault(fault.kind, text, thread);
}

// Shared memory also looks uninitialized to a warp that has run ahead of its writer. The fault is
// then the race, so the other warps go on for a while to see whether one of them meets it.
void Block::report_late_writer() {
  Warp* const reader = current_;
  for (Warp& other : warps_) {
    current_ = &other;
    try {
      for (int turn = 0; &other != reader && other.can_run() && turn < kTurnsOfLateWriter; ++turn)
        other.run();
    } catch (const Fault& fault) {
      writer.let_go();
      if (fault.kind == Fault::Kind::race) report(fault);
    } catch (const Lacking&) {
      writer.let_go();
    }
  }
  current_ = reader;
}

void Block::give_up(const std::string& reason) {
  Warp& warp = *std::ranges::max_element(warps_, {}, &Warp::can_run);
  const auto is_running = [](const Warp::Path& each) {
    return each.state != Warp::Path::State::waiting;
  };
  const Warp::Path path =
      warp.paths.empty() ? Warp::Path{0, 1} : std::ranges::max(warp.paths, {}, is_running);
  const int thread = warp.thread(std::countr_zero(path.lanes));
  blame(thread, path.site);
  report({Fault::Kind::hang, reason, thread});
}

void Block::take_turn(Warp& warp) {
  const Index before = counts.instructions, polls_before = polls;
  current_ = &warp;
  warp.run();
  if (!grid.kernel.has_async_work) return;
  if (warp.failed_wait.what == Warp::Wait::For::nothing || polls != polls_before ||
      counts.instructions - before > kMostInIdleTurn)
    return note_progress();
  ++idle_turns_[warp.index];
  std::vector<const Warp*> stuck;
  for (const Warp& each : warps_) {
    if (each.can_run() && idle_turns_[each.index] < kIdleTurnsOfDeadlock) return;
    if (each.can_run()) stuck.push_back(&each);
  }
  // Blames the likeliest cause. An mbarrier with some arrivals is likelier than one with none.
  const auto rank = [&](const Warp* each) {
    const Warp::Wait& wait = each->failed_wait;
    return wait.what == Warp::Wait::For::registers   ? 0
           : wait.what == Warp::Wait::For::warpgroup ? 3
           : mbarriers.has_begun_phase(wait.detail)  ? 1
                                                     : 2;
  };
  if (stuck.empty()) return;
  const Warp& first = **std::ranges::min_element(stuck, {}, rank);
  const int thread = first.thread(first.failed_wait.lane);
  blame(thread, first.failed_wait.site);
  throw Fault(Fault::Kind::hang,
              "is in a deadlock: it waits " + describe_wait(first.failed_wait, *this), thread);
}

// A copy that outlives its block would touch the shared memory of the next block.
void Block::require_no_copy_in_flight() {
  const AsyncWork* copy = shared.async().unfinished_copy();
  if (copy == nullptr) return;
  blame(copy->thread, copy->site);
  throw Fault(Fault::Kind::race,
              "starts a bulk copy that no thread waits for before the block ends", copy->thread);
}

bool Block::advance() try {
  const std::size_t first = random_() % warps_.size();
  for (std::size_t i = 0; i < warps_.size(); ++i) {
    Warp& warp = warps_[(first + i) % warps_.size()];
    if (!warp.can_run()) continue;
    take_turn(warp);
    return true;
  }
  barriers.resolve();
  if (live_warps() != 0) return true;
  require_no_copy_in_flight();
  return false;
} catch (const UnknownValue&) {
  writer.let_go();
  counts.unfinished_blocks = 1;
  return false;
} catch (const UndefinedUse& use) {
  writer.let_go();
  report_late_writer();
  report(use);
} catch (const Fault& fault) {
  writer.let_go();
  report(fault);
} catch (const Lacking& lacking) {
  throw Lacking(fmt::format("the emulator lacks {}, which {} runs\n  at {}", lacking.what(),
                            short_name(grid.kernel.name),
                            describe_site(grid.kernel, current_->site)));
}

}  // namespace kernvet::cuda::ptx
