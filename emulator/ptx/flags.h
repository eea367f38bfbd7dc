// `volatile` serves both for flags, which are meant to be read while another thread writes them,
// and for data, which is not. Only what becomes of a load's value tells the two apart.
#pragma once

#include "emulator/ptx/kernel.h"

namespace kernvet::cuda::ptx {

// Clears `reads_flag` of each load whose value reaches a store or an address, and steers no loop
// that polls. Operands must still hold the numbers of their registers.
void tell_flags_from_data(Kernel& kernel, std::size_t registers);

}  // namespace kernvet::cuda::ptx
