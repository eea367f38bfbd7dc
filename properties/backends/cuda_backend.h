#pragma once

#include "properties/worker/backend.h"

namespace kernvet {

// "cuda" runs on the GPU, and "cuda:own" does so without cuBLASLt. "cuda-emulated" and "cuda-ptx"
// are two names for the emulator, which acts as an sm_90 unless the name ends in ":sm_80" or
// ":sm_89". Each of the three, with ":hopper", is attention with the warp-specialized kernel.
// Throws Unsupported if there is no GPU to use, or no PTX.
Backend cuda_backend(std::string_view name);

}  // namespace kernvet
