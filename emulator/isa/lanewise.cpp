#include "emulator/isa/lanewise.h"

#include "emulator/machine/warp.h"

namespace kernvet::cuda::ptx {

void run_map(const Step& step, Warp& warp, Word lanes) {
  constexpr std::size_t kMostSources = 4;
  const void* sources[kMostSources] = {};
  for (std::size_t i = 1; i < step.operands.size(); ++i) sources[i - 1] = warp.in(step.operands[i]);
  if (lanes == kAllLanes) return step.map(sources, warp.out(step.operands[0]));
  Wide values[kWarp];
  step.map(sources, values);
  warp.set_lanes(step.operands[0], values, lanes);
}

}  // namespace kernvet::cuda::ptx
