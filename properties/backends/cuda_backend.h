#pragma once

#include "properties/worker/backend.h"

namespace kernvet {

// "cuda", or "cuda:own" without cuBLASLt; "cuda-emulated" as an sm_90, or "cuda-emulated:sm_80";
// and "cuda-ptx" likewise. "cuda:hopper" and "cuda-ptx:hopper" are attention alone, with the
// warp-specialized forward kernel.
// Throws Unsupported if there is no GPU to use.
Backend cuda_backend(std::string_view name);

}  // namespace kernvet
