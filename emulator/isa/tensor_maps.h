// Tensor maps in a kernel's memory.
#pragma once

#include "emulator/isa/access.h"
#include "emulator/machine/tensor_map.h"

namespace kernvet::cuda::ptx {

// The map at a lane's generic address, for a copy. Throws Fault, or Lacking.
TensorMap read_tensor_map(const Step& step, Warp& warp, int lane, const Operand& base,
                          Index offset);

}  // namespace kernvet::cuda::ptx
