// The environment in which a program, and each of its children, has the emulated GPU as its CUDA
// device. Nothing else loads the stand-in for CUDA's libraries where other code could bind to it.
#pragma once

#include <cstdint>
#include <filesystem>

#include "emulator/machine/suppressions.h"
#include "support/gpu.h"

namespace kernvet::cuda::ptx {

inline constexpr const char* kGpuVariable = "KERNVET_GPU";  // such as sm_80
inline constexpr const char* kSeedVariable = "KERNVET_GPU_SEED";

// The stand-in that is installed with this executable. Throws Unsupported if it is missing.
std::filesystem::path stand_in_library();

// Where compiled code is kept between runs: $KERNVET_CACHE, or kernvet in the user's cache.
std::filesystem::path cache_folder();

// The lines that $KERNVET_SUPPRESS names, as FILE:LINE with newlines between. Throws InvalidInput.
std::vector<SourceLine> suppressed_lines();
// Adds to those, for this process and its children. Throws InvalidInput.
void suppress(const std::vector<std::string>& lines);

// Changes this process's variables, and so takes effect in the programs that it starts.
void emulate_in_children(const Gpu& gpu, std::uint64_t seed);

}  // namespace kernvet::cuda::ptx
