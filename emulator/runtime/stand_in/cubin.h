// A cubin is machine code in an ELF file, which the emulator cannot run. But Triton keeps the PTX
// beside the cubin in its cache, and ptxas leaves a copy inside one that has line information.
#pragma once

#include <optional>

#include "emulator/runtime/stand_in/images.h"

namespace kernvet::cuda::ptx {

bool is_cubin(const char* image);

// The PTX that the cubin was made from, if it can be found. Throws InvalidInput if it is damaged.
std::optional<Code> code_behind_cubin(const char* image);

}  // namespace kernvet::cuda::ptx
