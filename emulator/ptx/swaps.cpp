#include "emulator/ptx/swaps.h"

#include <unordered_set>

namespace kernvet::cuda::ptx {

void mark_loads_of_swaps(Kernel& kernel) {
  std::unordered_set<Word> addresses;
  for (const Step& step : kernel.steps) {
    if (step.is_swap && !step.operands.back().is_constant)
      addresses.insert(step.operands.back().row);
  }
  for (Step& step : kernel.steps) {
    if (step.touches_memory && step.results == 1 && !step.operands.back().is_constant)
      step.is_swap |= addresses.contains(step.operands.back().row);
  }
}

}  // namespace kernvet::cuda::ptx
