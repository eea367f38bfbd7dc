// The limits of a GPU. The kernels' host code plans within them, and the emulator enforces them.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace kernvet::cuda {

struct Gpu {
  int arch = 0;  // 80 for sm_80
  int multiprocessors = 0;
  int shared_per_block = 0;  // bytes, with the opt-in
  int shared_per_multiprocessor = 0;
  const char* card = "";  // of an emulated GPU, such as "A100"

  std::string name() const { return "sm_" + std::to_string(arch); }
  bool is_for_graphics() const { return arch == 89 || arch == 120; }
  int threads_per_multiprocessor() const { return is_for_graphics() ? 1536 : 2048; }
  int blocks_per_multiprocessor() const { return is_for_graphics() ? 24 : 32; }
  int blocks_per_cluster() const { return arch < 90 ? 1 : is_for_graphics() ? 8 : 16; }
};

inline constexpr int kWarp = 32;
inline constexpr int kMostThreads = 1024;
inline constexpr int kSharedWithoutOptIn = 48 << 10;
inline constexpr int kReservedShared = 1024;  // the system's, for each block

std::span<const Gpu> known_gpus();
std::string names_of_known_gpus();     // "sm_80, sm_89, ... or sm_120"
Gpu gpu_named(std::string_view name);  // "sm_80"; throws InvalidInput

}  // namespace kernvet::cuda
