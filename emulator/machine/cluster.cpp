#include "emulator/machine/cluster.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "emulator/machine/block.h"

namespace kernvet::cuda::ptx {
namespace {

// A turn is idle if it fails a wait within this many instructions. A kernel may poll a few times
// and then go on, so only many idle turns make a deadlock.
constexpr Index kMostInIdleTurn = 64;
constexpr int kIdleTurnsOfDeadlock = 256;
constexpr int kTurnsOfLateWriter = 16;
// A GPU may refuse to cancel a cluster though some are left, so one request in so many fails.
constexpr Word kCancelsForOneRefusal = 4;

std::string describe_wait(const Warp& warp) {
  const Word detail = warp.failed_wait.detail;
  switch (warp.failed_wait.what) {
    using enum Warp::Wait::For;
    case mbarrier: return "at " + warp.block.mbarriers.describe(detail);
    case warpgroup:
      return fmt::format("for a wgmma that warp {} of the block never starts", detail);
    case cluster: return "at the cluster's barrier, " + warp.block.cluster.barrier.describe();
    case columns:
      return fmt::format("for {} columns of tensor memory, which no warp frees", detail);
    case peer: return "for the other block of its pair to allocate or free tensor memory too";
    default: return fmt::format("for {} more registers, which no other warp gives up", detail);
  }
}

// The likeliest cause of a deadlock has the lowest number. An mbarrier with some arrivals is
// likelier than one with none.
int place_among_causes(const Warp* warp) {
  switch (warp->failed_wait.what) {
    using enum Warp::Wait::For;
    case registers:
    case columns: return 0;
    case mbarrier: return warp->block.mbarriers.has_begun_phase(warp->failed_wait.detail) ? 1 : 2;
    default: return 3;
  }
}

}  // namespace

Cluster::Cluster(const Grid& its_grid, TakeNext take_next)
    : grid(its_grid),
      ordering(grid.shape.ranks(), static_cast<int>(ceil_div(grid.threads, kWarp))),
      station(grid.memory.signals(), ordering),
      barrier(ordering),
      take_next_(std::move(take_next)) {
  for (int rank = 0; rank < grid.shape.ranks(); ++rank) {
    Block& block = *blocks_.emplace_back(std::make_unique<Block>(*this, rank));
    for (int index = 0; index < block.warp_count(); ++index) warps_.push_back(&block.warp(index));
  }
}

Cluster::~Cluster() = default;

void Cluster::start(Word index, std::uint64_t seed) {
  index_ = index;
  random_.seed(seed + index);
  random_.discard(2);  // its first numbers are much alike for neighbouring seeds
  counts = {};
  polls = 0;
  last_multicast = kNoSite;
  ordering.start_cluster();
  station.start_cluster(index);
  barrier.reset();
  fenced = {};
  note_progress();
  for (const auto& block : blocks_) block->start();
  ordering.pass_barrier();
}

Block& Cluster::reach(Word rank, const Accessor& who) {
  if (rank >= blocks_.size()) {
    throw Fault(Fault::Kind::memory,
                fmt::format("names the block with rank {}, in a cluster of {}", rank, ranks()),
                who.first_thread());
  }
  Block& target = *blocks_[rank];
  if (target.rank != who.rank()) target.visits.note(who);
  return target;
}

std::optional<Word> Cluster::cancel_another() {
  return random_() % kCancelsForOneRefusal == 0 ? std::nullopt : take_next_();
}

void Cluster::blame(Warp& warp, Site site) {
  current_ = &warp;
  warp.site = site;
}

void Cluster::report(const Fault& fault) const {
  const int thread = fault.thread >= 0 ? fault.thread : current_->thread(0);
  const Extent& threads = grid.launch.threads;
  std::string text =
      fmt::format("in {}, block {}, thread {} {}\n  at {}", short_name(grid.kernel.name),
                  grid.shape.name_of_block(index_, current_->block.rank),
                  name_of_place(place_in(threads, thread), threads), fault.what(),
                  describe_site(grid.kernel, current_->site));
  if (fault.other != kNoSite) {
    text +=
        fmt::format("\n  {} at {}", fault.role_of_other, describe_site(grid.kernel, fault.other));
  }
  throw Fault(fault.kind, text, thread);
}

// Shared memory also looks uninitialized to a warp that has run ahead of its writer. The fault is
// then the race, so the other warps go on for a while to see whether one of them meets it.
void Cluster::report_late_writer() {
  Warp* const reader = current_;
  for (Warp* other : warps_) {
    current_ = other;
    try {
      for (int turn = 0; other != reader && other->can_run() && turn < kTurnsOfLateWriter; ++turn)
        other->run();
    } catch (const Fault& fault) {
      other->block.writer.let_go();
      if (fault.kind == Fault::Kind::race) report(fault);
    } catch (const Lacking&) {
      other->block.writer.let_go();
    }
  }
  current_ = reader;
}

void Cluster::give_up(const std::string& reason) {
  Warp& warp = **std::ranges::max_element(warps_, {}, &Warp::can_run);
  const auto is_running = [](const Warp::Path& each) {
    return each.state != Warp::Path::State::waiting;
  };
  const Warp::Path path =
      warp.paths.empty() ? Warp::Path{0, 1} : std::ranges::max(warp.paths, {}, is_running);
  blame(warp, path.site);
  report({Fault::Kind::hang, reason, warp.thread(std::countr_zero(path.lanes))});
}

// It does so only if every warp that can run has long been waiting.
void Cluster::report_deadlock() {
  std::vector<Warp*> stuck;
  for (std::size_t place = 0; place < warps_.size(); ++place) {
    if (!warps_[place]->can_run()) continue;
    if (idle_turns_[place] < kIdleTurnsOfDeadlock) return;
    stuck.push_back(warps_[place]);
  }
  if (stuck.empty()) return;
  Warp& first = **std::ranges::min_element(stuck, {}, place_among_causes);
  const Warp::Wait& wait = first.failed_wait;
  blame(first, wait.site);
  Fault fault(Fault::Kind::hang, "is in a deadlock: it waits " + describe_wait(first),
              first.thread(wait.lane));
  if (wait.what == Warp::Wait::For::mbarrier) {
    fault.other = first.block.mbarriers.last_copy_to(wait.detail);
    fault.role_of_other = "its last copy was started";
    if (fault.other == kNoSite && first.block.mbarriers.lacks_bytes(wait.detail)) {
      fault.other = last_multicast;
      fault.role_of_other = "the cluster's last multicast was";
    }
  }
  const auto held = std::ranges::find_if(warps_, &Warp::is_at_barrier);
  if (fault.other == kNoSite && held != warps_.end()) {
    fault.other = (*held)->paths[0].site;
    fault.role_of_other = "while another warp waits";
  }
  throw Fault(fault);
}

void Cluster::take_turn(std::size_t place) {
  const Index before = counts.instructions, polls_before = polls;
  Warp& warp = *(current_ = warps_[place]);
  warp.run();
  if (warp.failed_wait.what == Warp::Wait::For::nothing || polls != polls_before ||
      counts.instructions - before > kMostInIdleTurn) {
    note_progress();
  } else {
    if (!std::exchange(is_idle_, true)) idle_turns_.assign(warps_.size(), 0);
    if (++idle_turns_[place] >= kIdleTurnsOfDeadlock) report_deadlock();
  }
  if (!warp.can_run()) warp.block.go_on_if_stopped();
}

bool Cluster::advance() try {
  const std::size_t first = random_() % warps_.size();
  for (std::size_t i = 0; i < warps_.size(); ++i) {
    const std::size_t place = (first + i) % warps_.size();
    if (!warps_[place]->can_run()) continue;
    take_turn(place);
    return true;
  }
  return false;
} catch (const UnknownValue&) {
  current_->block.writer.let_go();
  counts.unfinished_blocks = 1;
  return false;
} catch (const UndefinedUse& use) {
  current_->block.writer.let_go();
  report_late_writer();
  report(use);
} catch (const Fault& fault) {
  current_->block.writer.let_go();
  report(fault);
} catch (const Lacking& lacking) {
  throw Lacking(fmt::format("the emulator lacks {}, which {} runs\n  at {}", lacking.what(),
                            short_name(grid.kernel.name),
                            describe_site(grid.kernel, current_->site)));
}

}  // namespace kernvet::cuda::ptx
