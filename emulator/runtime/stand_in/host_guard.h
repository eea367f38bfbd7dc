// Device memory is the host's here, so host code could read it, which on a GPU is a crash. While a
// plug-in's host code runs, that memory is therefore closed, and the first access to it is a
// finding. It is open while the emulator itself works on it.
#pragma once

#include <cstdint>

namespace kernvet::cuda::ptx {

// Starts to guard the allocations, and the whole pages from `begin` to `end`.
void start_host_guard(std::uint64_t begin, std::uint64_t end);
void stop_host_guard();

class OpenMemory {
 public:
  OpenMemory();
  OpenMemory(const OpenMemory&) = delete;
  OpenMemory& operator=(const OpenMemory&) = delete;
  ~OpenMemory();
};

}  // namespace kernvet::cuda::ptx
