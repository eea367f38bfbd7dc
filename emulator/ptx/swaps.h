// A loop of compare-and-swap may start from a plain load. Whatever that load sees, the swap checks
// it.
#pragma once

#include "emulator/ptx/kernel.h"

namespace kernvet::cuda::ptx {

// Gives `is_swap` to each load from the address of a compare-and-swap.
void mark_loads_of_swaps(Kernel& kernel);

}  // namespace kernvet::cuda::ptx
