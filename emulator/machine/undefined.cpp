#include "emulator/machine/undefined.h"

#include <fmt/core.h>

#include "emulator/machine/block.h"

namespace kernvet::cuda::ptx {

void Undefined::set(const Operand& operand, Word written, const Lanes& undefined) {
  if (operand.row >= rows_.size()) {
    if ((undefined.mask & written) == 0) return;
    rows_.resize(operand.row + 1);
  }
  rows_[operand.row] = (undefined & written) | (rows_[operand.row] & ~written);
}

void Undefined::forbid(const Lanes& undefined, Warp& warp, const char* use) {
  if (undefined.mask == 0) return;
  if (const auto race = warp.undefined.races_.find(undefined.source);
      race != warp.undefined.races_.end()) {
    warp.site = undefined.source;
    throw Fault(race->second);
  }
  if (warp.block.grid.launch.is_skimmed) {
    if (contains({"stores", "updates memory with"}, use)) return;
    throw UnknownValue();
  }
  const bool is_loaded = warp.kernel().steps[undefined.source].touches_memory;
  throw Fault(Fault::Kind::memory,
              fmt::format("{} a value that comes from {}", use,
                          is_loaded ? "uninitialized shared memory"
                                    : "a shuffle with a lane that took no part in it"),
              warp.thread(std::countr_zero(undefined.mask)), undefined.source);
}

void Undefined::pass_on(const Step& step, Warp& warp, Word active, Word lanes) {
  using enum Step::Passes;
  const Lanes guard = step.is_guarded ? of(step.guard) & active : Lanes();
  // Branching on a racing read is allowed: Triton has threads do so, and then store nothing.
  if (step.map == nullptr && !races_.contains(guard.source)) forbid(guard, warp, "branches on");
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
