#include "emulator/machine/undefined.h"

#include <fmt/core.h>

#include "emulator/machine/block.h"

namespace kernvet::cuda::ptx {
namespace {

const char* origin_of(const Step& source) {
  if (source.reads_tensor_memory)
    return "uninitialized tensor memory, or from uninitialized data that tcgen05 took";
  if (source.touches_memory || source.is_wgmma) return "uninitialized shared memory";
  if (source.is_query) return "the block index in a cancellation that failed";
  return "a shuffle with a lane that took no part in it";
}

}  // namespace

Undefined::Lanes Undefined::of_local(Wide address, int bytes, int lane) const {
  if (address + bytes > local_.size()) return {};
  Lanes all = local_[address] & Word{1} << lane;
  for (int i = 1; i < bytes; ++i) all = all & local_[address + i].mask;
  return all;
}

void Undefined::set_local(Wide address, int bytes, Word written, const Lanes& undefined) {
  if ((undefined.mask & written) != 0 && address + bytes > local_.size())
    local_.resize(address + bytes);
  for (Wide i = address; i < std::min<Wide>(address + bytes, local_.size()); ++i)
    local_[i] = (undefined & written) | (local_[i] & ~written);
}

// The value may have come from another warp, through shared memory.
const Fault* Undefined::race_of(Site source, Warp& warp) {
  const int warps = warp.block.warp_count();
  for (int i = 0; i < warps; ++i) {
    const auto& races = warp.block.warp((warp.index + i) % warps).undefined.races_;
    if (const auto found = races.find(source); found != races.end()) return &found->second;
  }
  return nullptr;
}

void Undefined::forbid(const Lanes& undefined, Warp& warp, const char* use) {
  if (undefined.mask == 0) return;
  if (const Fault* race = race_of(undefined.source, warp)) {
    warp.site = undefined.source;
    throw Fault(*race);
  }
  if (warp.block.grid.launch.is_skimmed) {
    if (contains({"stores", "updates memory with"}, use)) return;
    throw UnknownValue();
  }
  if (warp.block.grid.suppressions.passes_over(warp.site, undefined.source)) return;
  throw UndefinedUse(fmt::format("{} a value that comes from {}", use,
                                 origin_of(warp.kernel().steps[undefined.source])),
                     warp.thread(std::countr_zero(undefined.mask)), undefined.source);
}

Undefined::Steered Undefined::steer(const Step& step, Warp& warp, Word active) {
  if (!step.is_guarded || step.map != nullptr) return {};
  const Lanes guard = of(step.guard) & active;
  if (guard.mask == 0) return {};
  // A plain read may test whether an atomic is needed, as in `if (x > *most) atomicMax(most, x)`.
  const Fault* race = race_of(guard.source, warp);
  if (race != nullptr && warp.kernel().steps[race->other].is_strong) {
    std::set<Site>& known = warp.block.guards_of_atomics;
    if (known.contains(warp.site) || is_guard_of_atomic(warp.kernel(), warp.site)) {
      known.insert(warp.site);
      return {};
    }
    if (!warp.block.grid.launch.is_from_triton) forbid(guard, warp, "branches on");
  }
  const auto [found, is_new] = warp.block.forks.try_emplace(warp.site);
  std::optional<Fork>& fork = found->second;
  if (is_new) fork = private_fork_at(warp.kernel(), warp.site);
  if (!fork) {
    // Triton has spare threads branch on a racing read, and then store nothing. FlashAttention-4
    // lets a product's spare rows vote on whether to rescale the others.
    const Step& source = warp.kernel().steps[guard.source];
    if (race != nullptr && warp.block.grid.launch.is_from_triton) {
      misled_ = guard | misled_;
    } else if (!source.reads_tensor_memory && !source.is_wgmma) {
      forbid(guard, warp, "branches on");
    }
    return {};
  }
  for (const Operand& each : fork->assigned) {
    warp.spoil(each, guard.mask);
    set(each, guard.mask, guard);
  }
  if (fork->writes_local_memory)
    set_local(0, static_cast<int>(warp.kernel().local_bytes), guard.mask, guard);
  return {guard.mask, fork->join};
}

void Undefined::pass_on(const Step& step, Warp& warp, Word active, Word lanes) {
  using enum Step::Passes;
  const Lanes guard = step.is_guarded ? of(step.guard) & active : Lanes();
  if (step.passes == itself) return;
  const Operand* sources = step.operands.data() + step.results;
  Lanes all;
  for (std::size_t i = step.results; i < step.operands.size(); ++i)
    all = all | (of(step.operands[i]) & lanes);
  if (step.passes == if_both) {
    all = of(sources[0]) & of(sources[1]).mask;
  } else if (step.passes == selected) {
    const Word first = warp.true_lanes(sources[2]);
    all = (of(sources[0]) & first) | (of(sources[1]) & ~first) | of(sources[2]);
  } else if (step.passes == unless_false || step.passes == unless_true) {
    for (int i = 0; i < 2; ++i) {
      const Word deciding =
          warp.true_lanes(sources[i]) ^ (step.passes == unless_true ? 0 : kAllLanes);
      all = all & ~(deciding & ~of(sources[i]).mask);
    }
  } else if (step.passes == by_warp && all.mask != 0) {
    all.mask = lanes;
  }
  for (int i = 0; i < step.results; ++i) set(step.operands[i], lanes | guard.mask, all | guard);
}

}  // namespace kernvet::cuda::ptx
