#include "emulator/machine/warp.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "emulator/machine/block.h"
#include "emulator/machine/vectorized.h"

namespace kernvet::cuda::ptx {
namespace {

using State = Warp::Path::State;
using Flow = Step::Flow;

constexpr Index kLoopsInATurn = 4096;

void set_in_lanes(Word* values, Word value, Word lanes) {
  for (int lane = 0; lane < kWarp; ++lane)
    values[lane] = (lanes & kLaneBits<>[lane]) != 0 ? value : values[lane];
}

Word mask_of_lanes(const Word* predicate) {
  Word lanes = 0;
  for (int lane = 0; lane < kWarp; ++lane) lanes |= predicate[lane] & kLaneBits<>[lane];
  return lanes;
}

}  // namespace

Warp::Warp(Block& its_block, int its_index)
    : block(its_block),
      index(its_index),
      id(its_block.rank * kMostWarps + its_index),
      local_memory(kWarp * its_block.grid.kernel.local_bytes),
      kernel_(&its_block.grid.kernel),
      registers_(kernel_->register_rows),
      banks_{registers_.data(), kernel_->constants.data()} {
  for (const auto& [special, operand] : kernel_->specials) {
    for (int lane = 0; lane < kWarp && !special.is_of_block; ++lane)
      out(operand)[lane] = special.value(block, thread(lane));
  }
}

void Warp::start() {
  const int threads = std::min(block.grid.threads - thread(0), kWarp);
  live = kAllLanes >> (kWarp - threads);
  paths.assign(1, {0, live});
  is_at_barrier = has_polled = has_seen_refusal = false;
  std::ranges::fill(local_memory, block.grid.leftover);
  std::ranges::fill(last_access, 0);
  bring_together(kAllLanes);
  undefined.forget();
  if (block.grid.launch.is_skimmed) overflows.start(*kernel_);
  for (const auto& [special, operand] : kernel_->specials) {
    if (special.is_of_block) std::fill_n(out(operand), kWarp, special.value(block, 0));
  }
}

void Warp::spoil(const Operand& operand, Word lanes) {
  for_each_bit(lanes, [&](int lane) { set(operand, lane, ~Wide{0}); });
}

void Warp::note_access(Word lanes) { run_vectorized<set_in_lanes>(last_access, site, lanes); }

void Warp::bring_together(Word lanes) {
  for (int lane = 0; kernel_->reads_active_mask && lane < kWarp; ++lane)
    companions[lane] = (lanes & kLaneBits<>[lane]) != 0 ? lanes : companions[lane] & ~lanes;
}

Word Warp::true_lanes(const Operand& predicate) const {
  return run_vectorized<mask_of_lanes>(in(predicate));
}

void Warp::add_path(Path path) {
  if (path.lanes == 0) return;
  const auto same = std::ranges::find(paths, path.site, &Path::site);
  if (same == paths.end()) return paths.push_back(path);
  *same = {path.site, same->lanes | path.lanes};
}

void Warp::note_failed_wait(const Wait& wait) {
  failed_wait = wait;
  failed_wait.site = site;
  must_yield_ = true;
}

void Warp::retry(const Wait& wait) {
  note_failed_wait(wait);
  must_retry_ = true;
}

// A loop that polls memory lets others run, since it may be waiting for one of them.
void Warp::take_branch(const Step& step, Word lanes) {
  const bool goes_back = step.target <= site, spins = goes_back && (has_polled || must_yield_);
  turn_left_ -= goes_back ? 1 : 0;
  for (int lane = 0; kernel_->reads_active_mask && lane < kWarp; ++lane)
    companions[lane] &= (lanes & kLaneBits<>[lane]) != 0 ? lanes : ~lanes;
  if (spins) {
    block.cluster.polls += has_polled ? 1 : 0;
    has_polled = must_yield_ = false;
  }
  add_path({step.target, lanes, spins ? State::spinning : State::ready});
}

bool Warp::can_meet(const Step& step, Word lanes) const {
  const Word* masks = in(step.operands.back());
  if (step.operands.back().is_constant && masks[0] == kAllLanes) return (live & ~lanes) == 0;
  Word awaited = 0, strangers = 0;
  for (int lane = 0; lane < kWarp; ++lane) {
    const Word own = lanes & kLaneBits<>[lane];
    awaited |= own != 0 ? masks[lane] : 0;
    strangers |= own & ~masks[lane];
  }
  if (strangers != 0) {
    const int lane = std::countr_zero(strangers);
    throw Fault(Fault::Kind::race,
                fmt::format("runs a warp-wide instruction whose mask, {:#010x}, leaves it out",
                            masks[lane]),
                thread(lane));
  }
  return (awaited & live & ~lanes) == 0;
}

void Warp::note_exit(Word lanes) {
  live &= ~lanes;
  Site noted = 0;
  for_each_bit(lanes, [&](int lane) {
    if (last_access[lane] != 0 && std::exchange(noted, last_access[lane]) != last_access[lane])
      block.barriers.note_exit(thread(lane), last_access[lane]);
  });
  for (Path& path : paths) {
    if (path.state == State::waiting) path.state = State::ready;
  }
  if (live == 0) block.note_exit(*this);
}

// At a suppressed line, a lane whose access is out of bounds or misaligned makes none.
void Warp::run_past_faults(const Step& step, Word lanes) {
  for_each_bit(lanes, [&](int lane) {
    try {
      step.run(step, *this, Word{1} << lane);
    } catch (const Fault& fault) {
      if (fault.kind != Fault::Kind::memory) throw;
      block.grid.suppressions.refuse(site, fault);
      for (int i = 0; i < step.results; ++i) spoil(step.operands[i], Word{1} << lane);
    }
  });
}

// Runs straight code, up to a branch or to `until`, where another path is.
void Warp::run_path(Path path, Site until) {
  const Step* steps = kernel_->steps.data();
  Index& instructions = block.counts.instructions;
  Wgmmas* wgmmas = kernel_->has_async_work ? &block.wgmmas[index] : nullptr;
  TensorLoads* loads = kernel_->has_tensor_memory ? &block.tensor_memory->loads_of(index) : nullptr;
  const bool is_skimmed = block.grid.launch.is_skimmed;
  const bool suppresses = block.grid.suppressions.is_any();
  const bool is_plain = !is_skimmed && !suppresses && wgmmas == nullptr;
  for (site = path.site; site != until; ++site) {
    const Step& step = steps[site];
    if (step.is_straight && is_plain && !undefined.is_any()) [[likely]] {
      instructions += step.is_first ? 1 : 0;
      step.run(step, *this, path.lanes);
      continue;
    }
    Word lanes = path.lanes;
    if (step.is_guarded) lanes &= true_lanes(step.guard) ^ (step.is_guard_negated ? kAllLanes : 0);
    const bool waits = lanes != 0 && step.flow >= Flow::meeting &&
                       (step.flow == Flow::barrier || !can_meet(step, lanes));
    if (undefined.is_any()) [[unlikely]] {
      if (const auto [steered, join] = undefined.steer(step, *this, path.lanes); steered != 0) {
        add_path({join, steered});
        return add_path({site, path.lanes & ~steered});
      }
      undefined.pass_on(step, *this, path.lanes, waits ? 0 : lanes);
    }
    instructions += step.is_first && !waits ? 1 : 0;
    if (lanes == 0) continue;
    if (!waits && step.run != nullptr) {
      if (wgmmas != nullptr && wgmmas->has_begun() && !step.is_wgmma)
        wgmmas->watch(step, *this, lanes);
      if (loads != nullptr && loads->is_any_running()) loads->watch(step, *this);
      if (suppresses && step.touches_memory && step.flow == Flow::next &&
          block.grid.suppressions.has(site)) [[unlikely]] {
        run_past_faults(step, lanes);
        continue;
      }
      is_skimmed ? overflows.run(step, *this, lanes) : step.run(step, *this, lanes);
      if (!must_retry_) [[likely]]
        continue;
      must_retry_ = must_yield_ = false;
      return paths.push_back({site, path.lanes, State::spinning});
    }
    if (waits) {
      paths.push_back({site, lanes, State::waiting});
    } else if (step.flow == Flow::branch) {
      take_branch(step, lanes);
    } else {
      note_exit(lanes);
    }
    return add_path({site + 1, path.lanes & ~lanes});
  }
  add_path({site, path.lanes});
}

// Called when every path waits. It releases lanes that have met at __syncwarp, even at different
// calls. If there are none, the whole warp must be at a barrier.
bool Warp::release_waiting() {
  const auto step_of = [&](const Path& path) -> const Step& { return kernel_->steps[path.site]; };
  const auto mask_of = [&](const Path& path) {
    return in(step_of(path).operands.back())[std::countr_zero(path.lanes)];
  };
  for (const Path& first : paths) {
    if (step_of(first).flow == Flow::barrier) continue;
    const Word mask = mask_of(first);
    const Run kind = step_of(first).run;
    const auto joins = [&](const Path& path) {
      return step_of(path).run == kind && mask_of(path) == mask;
    };
    Word arrived = 0;
    for (const Path& path : paths) arrived |= joins(path) ? path.lanes : 0;
    if ((mask & live & ~arrived) != 0) continue;
    site = first.site;
    if (step_of(first).flow != Flow::warp_sync)
      throw Lacking("a warp-wide instruction that lanes join from different branches");
    block.ordering.sync_lanes(id, as_whole(arrived));
    bring_together(arrived);
    for (const Path& path : std::exchange(paths, {}))
      add_path(joins(path) ? Path{path.site + 1, path.lanes} : path);
    return true;
  }
  for (const Path& path : paths) {
    if (step_of(path).flow == Flow::barrier) continue;
    site = path.site;
    const Path& other = paths[&path == paths.data() ? paths.size() - 1 : 0];
    throw Fault(Fault::Kind::race,
                "waits at a divergent warp-wide instruction: lanes in its mask never reach it",
                thread(std::countr_zero(path.lanes)), other.site);
  }
  bring_together(kAllLanes);
  block.barriers.arrive(*this);
  return can_run();
}

void Warp::run() {
  failed_wait = {};
  for (Path& path : paths) {
    if (path.state == State::spinning) path.state = State::ready;
  }
  for (turn_left_ = kLoopsInATurn; live != 0 && turn_left_ > 0;) {
    const auto next = std::ranges::min_element(paths, {}, [](const Path& path) {
      return std::pair(path.state != State::ready, path.site);
    });
    if (next->state != State::ready) {
      if (std::ranges::count(paths, State::spinning, &Path::state) > 0 || !release_waiting())
        return;
      continue;
    }
    const Path path = *next;
    paths.erase(next);
    Site until = kNoSite;
    for (const Path& other : paths)
      until = other.site > path.site ? std::min(until, other.site) : until;
    run_path(path, until);
  }
}

}  // namespace kernvet::cuda::ptx
