// Finds a launcher whose own 32-bit arithmetic wrapped round in a hollow case. Its launches may be
// sound, and its results are not judged. But a wrap leaves an exact mark: a pointer falls back by a
// multiple of 2^32, or work on a tensor stops at what is left of its size in 32 bits.
#pragma once

#include <map>
#include <mutex>
#include <span>
#include <string>

#include "emulator/machine/footprint.h"
#include "emulator/runtime/stand_in/device_memory.h"

namespace kernvet::cuda::ptx {

// The calls that can find a wrap throw Fault.
class Wraps {
 public:
  explicit Wraps(const DeviceMemory& memory) : memory_(memory) {}

  // Each pointer comes with the number of its parameter.
  void note_launch(const std::string& kernel, std::span<const std::pair<int, Address>> pointers);
  // `is_cut_short` is true if a block was stopped, and so might have gone further.
  void note_work(const std::string& name, std::span<const Footprint::Span> spans,
                 bool is_cut_short);
  // Judges the case, and forgets it.
  void end_case();

 private:
  struct Walk {
    Address pointer = 0, step = 0;
  };
  struct Reach {
    Address bytes = 0;
    std::string work;
    bool is_cut_short = false;
  };

  const DeviceMemory& memory_;
  std::mutex mutex_;
  std::map<std::pair<std::string, int>, Walk> walks_;   // by kernel and pointer
  std::map<std::pair<Address, Index>, Reach> reaches_;  // by an allocation's start and size
};

}  // namespace kernvet::cuda::ptx
