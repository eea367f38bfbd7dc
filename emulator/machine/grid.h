// A launch of a kernel. Its blocks run on the CPU's threads, in an order that the seed decides, so
// that a kernel cannot rely on an order that a GPU does not promise.
#pragma once

#include <functional>
#include <map>

#include "emulator/machine/global_memory.h"
#include "emulator/machine/skimming.h"
#include "emulator/ptx/kernel.h"

namespace kernvet::cuda::ptx {

// PTX does not say how many registers a thread needs. With so few, they limit nothing.
inline constexpr int kAssumedRegisters = 32;

struct KernelLaunch {
  Extent blocks{1, 1, 1}, threads{1, 1, 1};
  Index shared_bytes = 0;  // dynamic
  std::vector<const void*> arguments;
  std::vector<Buffer> buffers;        // all that it may touch, beside the module's variables
  int registers = kAssumedRegisters;  // of a thread, as ptxas counted them
  // Triton has all lanes store a reduction's result in one place of shared memory, though FMAs make
  // their copies differ in the last bits. Any of them will do, so that is no race if the value
  // comes from a butterfly shuffle. Its warps also never run apart.
  bool is_from_triton = false;
  std::vector<Footprint::Span>* touched = nullptr;  // is filled in, if it is given
  bool is_skimmed = false;                          // see skimming.h
  std::optional<Extent> cluster;                    // its blocks, if the launch states them
  bool allows_large_clusters = false;  // those of over 8 blocks, which not every GPU has
  bool is_cooperative = false;         // all blocks run at once, and may wait for one another
  bool prints = false;  // whether printf reaches stdout; a check runs a kernel hundreds of times
};

struct Counts {
  Index launches = 0;
  Index instructions = 0;  // this and the next two count once for a whole warp
  Index tensor_core_steps = 0;
  Index bank_conflicts = 0;     // extra passes through shared memory
  Index global_sectors = 0;     // the 32-byte sectors that each instruction touches, summed
  Index unfinished_blocks = 0;  // of a skimmed launch
  bool is_cut_short = false;    // one of those had started
  Index suppressed = 0;         // findings, each once in a launch

  Counts& operator+=(const Counts& other);
  std::map<std::string, Index> by_name() const;
};

// What ends a launch early.
struct Watchdog {
  // A block that runs more instructions than this has hung.
  Index most_instructions = Index{1} << 27;
  // Called on the launching thread, many times a second. What it throws ends the launch.
  std::function<void()> while_running;
};

// What the blocks of a launch share.
struct Grid {
  const Gpu& gpu;
  const Kernel& kernel;
  const KernelLaunch& launch;
  GridShape shape;
  int threads;  // in a block
  std::vector<std::byte> parameters;
  GlobalMemory& memory;
  Word error_seed;     // of approximate instructions
  std::byte leftover;  // see leftovers.h
  Suppressions& suppressions;
  Address workspace;  // where a cooperative launch keeps its barrier, or 0
};

int most_ranks(const Gpu& gpu, bool allows_large_clusters);  // the blocks of a cluster
GridShape shape_of(const Kernel& kernel, const KernelLaunch& launch);
// The largest block whose threads can each have so many registers.
int most_threads_with(int registers);
// How many such blocks a multiprocessor holds at once.
Index blocks_per_multiprocessor(const Gpu& gpu, int threads, Index shared_bytes, int registers);
Index resident_blocks(const Gpu& gpu, const Kernel& kernel, const KernelLaunch& launch);
// Both throw Fault or Lacking.
void check_limits(const Gpu& gpu, const Kernel& kernel, const KernelLaunch& launch);
Counts run_blocks(const Grid& grid, const Watchdog& watchdog, std::uint64_t seed);

}  // namespace kernvet::cuda::ptx
