// Finds the PTX in what a program loads as a module. The emulator runs only PTX, while CUDA also
// takes machine code and bundles of both, so each of those has to lead back to its PTX.
#pragma once

#include <map>
#include <string>

#include "support/gpu.h"

namespace kernvet::cuda::ptx {

using RegisterCounts = std::map<std::string, int, std::less<>>;  // of a thread, by kernel

struct Code {
  std::string ptx;
  bool is_from_triton = false;
  RegisterCounts registers;  // empty unless machine code for this GPU came with the PTX
};

// `image` is PTX text, a cubin, a fat binary, or the wrapper in which nvcc registers a fat binary.
// Throws Lacking, with the remedy, if it has no PTX for this GPU, and InvalidInput if it is
// damaged.
Code code_in(const void* image, const Gpu& gpu);

}  // namespace kernvet::cuda::ptx
