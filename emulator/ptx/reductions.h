// A reduction by butterfly shuffles leaves each lane a copy of its result, and the copies may
// differ in their last bits, since each lane adds in its own order.
#pragma once

#include "emulator/ptx/kernel.h"

namespace kernvet::cuda::ptx {

// Spreads `is_reduced` from the shuffles to each step that computes with such a value, or stores
// one. Operands must still hold the numbers of their registers.
void follow_reductions(Kernel& kernel, std::size_t registers);

}  // namespace kernvet::cuda::ptx
