#include "emulator/machine/barriers.h"

#include <fmt/core.h>

#include <utility>

#include "emulator/machine/block.h"

namespace kernvet::cuda::ptx {
namespace {

constexpr const char* kAtAnother = "waits at a divergent barrier, while thread {} is at another";

void step_past_barrier(Warp& warp) {
  for (Warp::Path& path : warp.paths) path = {path.site + 1, path.lanes};
  std::ranges::fill(warp.last_access, 0);
  warp.is_at_barrier = false;
}

}  // namespace

void Barriers::reset() { accesses_before_exit_.clear(); }

void Barriers::arrive(Warp& warp) {
  const Warp::Path first = warp.paths[0];
  const int lane = std::countr_zero(first.lanes), thread = warp.thread(lane);
  warp.site = first.site;
  const Step& step = block_.grid.kernel.steps[first.site];
  const auto& use = step.as<BarrierUse>();
  const Word number = warp.in(step.operands[step.results])[lane];
  const Word threads = warp.in(step.operands[step.results + 1])[lane];
  if (number >= barriers_.size() || threads % kWarp != 0 ||
      threads >= static_cast<Word>(block_.grid.threads + kWarp)) {
    throw Fault(
        Fault::Kind::error,
        fmt::format("uses barrier {} for {} threads; there are 16, for whole warps of the block",
                    number, threads),
        thread);
  }
  Barrier& barrier = barriers_[number];
  const auto count_of = [&](Word stated) {
    return stated != 0 ? stated : static_cast<Word>(block_.grid.threads);
  };
  if (barrier.arrived != 0 && count_of(threads) != count_of(barrier.threads)) {
    throw Fault(
        Fault::Kind::race,
        fmt::format("uses barrier {} for {} threads, while thread {} uses it for {}", number,
                    count_of(threads), barrier.first_thread, count_of(barrier.threads)),
        thread, barrier.site);
  }
  for (const Warp::Path& path : warp.paths) {
    const Step& own = block_.grid.kernel.steps[path.site];
    const int own_lane = std::countr_zero(path.lanes);
    if (warp.in(own.operands[own.results])[own_lane] != number ||
        (path.site != first.site && (use.is_aligned || own.as<BarrierUse>().is_aligned))) {
      throw Fault(Fault::Kind::race, fmt::format(fmt::runtime(kAtAnother), warp.thread(own_lane)),
                  thread, path.site);
    }
    Undefined::forbid(warp.undefined.of(own.operands.back()) & path.lanes, warp, "votes with");
    barrier.voters += std::popcount(path.lanes);
    barrier.votes += std::popcount(path.lanes & warp.true_lanes(own.operands.back()));
  }
  if (barrier.arrived == 0) {
    barrier.threads = threads;
    barrier.site = first.site;
    barrier.first_thread = thread;
  } else if (threads == 0 && use.is_aligned && barrier.site != first.site) {
    throw Fault(Fault::Kind::race, fmt::format(fmt::runtime(kAtAnother), barrier.first_thread),
                thread, barrier.site);
  }
  ++block_.counts.instructions;
  barrier.arrived |= Word{1} << warp.index;
  ++barrier.arrivals;
  if (is_partial(barrier)) {
    block_.ordering.meet_lanes(warp.id, kAllLanes);
    block_.ordering.release(warp.id, barrier.clock);
  }
  if (use.only_arrives) {
    step_past_barrier(warp);
  } else {
    barrier.waiting |= Word{1} << warp.index;
    warp.is_at_barrier = true;
  }
  if (is_complete(barrier)) complete(barrier);
}

bool Barriers::is_partial(const Barrier& barrier) const {
  return barrier.threads != 0 || block_.ordering.has_several_blocks();
}

bool Barriers::is_complete(const Barrier& barrier) const {
  if (barrier.threads != 0) return kWarp * barrier.arrivals >= barrier.threads;
  return (block_.live_warps() & ~barrier.arrived) == 0;
}

void Barriers::complete(Barrier& barrier) {
  const Kernel& kernel = block_.grid.kernel;
  if (barrier.threads == 0) {
    for (const auto& [access, thread] : std::exchange(accesses_before_exit_, {})) {
      if (access < barrier.site || !leads_to(kernel, barrier.site, access) ||
          block_.grid.suppressions.passes_over(barrier.site, access))
        continue;
      block_.blame(barrier.first_thread, barrier.site);
      throw Fault(Fault::Kind::race,
                  fmt::format("waits at a divergent barrier, which thread {} went round", thread),
                  barrier.first_thread, access);
    }
  }
  if (!is_partial(barrier)) block_.ordering.pass_barrier();
  for_each_bit(barrier.waiting, [&](int index) {
    Warp& warp = block_.warp(index);
    if (is_partial(barrier)) block_.ordering.acquire(warp.id, barrier.clock);
    if (is_partial(barrier) && barrier.threads == 0)
      block_.ordering.acquire(warp.id, block_.exited);
    for (const Warp::Path& path : warp.paths) {
      const Step& step = kernel.steps[path.site];
      if (step.results == 0) continue;
      using enum BarrierUse::Reduction;
      const auto reduction = step.as<BarrierUse>().reduction;
      const bool holds = reduction == all ? barrier.votes == barrier.voters : barrier.votes > 0;
      const Word result = reduction == count ? barrier.votes : holds ? kAllLanes : 0;
      for_each_bit(path.lanes, [&](int lane) { warp.set(step.operands[0], lane, result); });
      warp.undefined.set(step.operands[0], path.lanes, {});
    }
    step_past_barrier(warp);
  });
  barrier = {};
}

void Barriers::resolve() {
  const Word live = block_.live_warps();
  const Barrier* stuck = nullptr;
  for (Barrier& barrier : barriers_) {
    if (live == 0 && barrier.arrived != 0) barrier = {};
    if (barrier.waiting == 0) continue;
    if ((live & ~barrier.arrived) == 0) return complete(barrier);
    if (stuck != nullptr) {
      block_.blame(barrier.first_thread, barrier.site);
      throw Fault(Fault::Kind::race, fmt::format(fmt::runtime(kAtAnother), stuck->first_thread),
                  barrier.first_thread, stuck->site);
    }
    stuck = &barrier;
  }
}

}  // namespace kernvet::cuda::ptx
