#include "emulator/ptx/reductions.h"

#include <algorithm>

namespace kernvet::cuda::ptx {

void follow_reductions(Kernel& kernel, std::size_t registers) {
  std::vector<bool> holds_one(registers);
  const auto is_reduced = [&](const Operand& each) {
    return !each.is_constant && holds_one[each.row];
  };
  // A loop may carry a value back to an earlier step, so this repeats until nothing changes.
  for (bool has_spread = true; has_spread;) {
    has_spread = false;
    for (Step& step : kernel.steps) {
      const auto sources = step.operands.begin() + step.results;
      const auto end = step.operands.end() - (step.touches_memory ? 1 : 0);  // without the address
      step.is_reduced = step.is_reduced || std::any_of(sources, end, is_reduced);
      for (int i = 0; step.is_reduced && i < step.results; ++i) {
        has_spread = has_spread || !holds_one[step.operands[i].row];
        holds_one[step.operands[i].row] = true;
      }
    }
  }
}

}  // namespace kernvet::cuda::ptx
