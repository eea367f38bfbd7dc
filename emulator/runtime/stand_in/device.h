// The one emulated GPU of a process.
#pragma once

#include <thread>

#include "emulator/runtime/stand_in/calls.h"
#include "emulator/runtime/stand_in/device_memory.h"
#include "emulator/runtime/stand_in/programs.h"
#include "emulator/runtime/stand_in/streams.h"
#include "emulator/runtime/stand_in/wraps.h"

namespace kernvet::cuda::ptx {

inline constexpr int kCudaVersion = 13000;

struct Device {
  Gpu gpu;
  std::uint64_t seed;
  std::atomic<std::uint64_t> launches = 0;
  DeviceMemory memory;
  Programs programs;
  Streams streams{memory};
  Wraps wraps{memory};
  bool prints = true;  // see KernelLaunch
  // These three serve a hollow case; see kernvet_skim.
  bool skims = false;
  std::atomic<bool> has_skipped = false;
  std::vector<Address> inputs;
  // See kernvet_watch.
  int (*is_interrupted)() = nullptr;
  std::thread::id watched_thread;

  // Programs choose their paths by a card's name, so it is that of the card that the GPU stands
  // for.
  std::string name() const { return std::string("NVIDIA ") + gpu.card + " (emulated)"; }
  // Whether to leave out work on so many bytes. Memory is unknown from then on.
  bool skips(double bytes);
};

// It starts as the variables KERNVET_GPU and KERNVET_GPU_SEED say.
Device& device();

}  // namespace kernvet::cuda::ptx
