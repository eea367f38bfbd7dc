// A cubin is machine code in an ELF file, which the emulator cannot run. But Triton keeps the PTX
// beside the cubin in its cache, and ptxas leaves a copy inside one that has line information.
#pragma once

#include <optional>

#include "emulator/runtime/stand_in/images.h"

namespace kernvet::cuda::ptx {

bool is_cubin(const char* image);

// For a cubin that this process has just compiled.
void remember_ptx_of(const char* image, std::string ptx);

// The PTX that the cubin was made from, if it can be found. Throws InvalidInput if it is damaged.
std::optional<Code> code_behind_cubin(const char* image);

// Machine code runs only on GPUs of its own generation, from its own version on.
inline bool runs_machine_code_of(int arch, const Gpu& gpu) {
  return arch <= gpu.arch && arch / 10 == gpu.arch / 10;
}

// Empty if the cubin is for another GPU, or has yet to be linked. Throws InvalidInput.
RegisterCounts registers_in_cubin(const char* image, const Gpu& gpu);

}  // namespace kernvet::cuda::ptx
