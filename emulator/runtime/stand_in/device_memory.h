// The emulated GPU's memory. Each allocation has exact bounds, and lies megabytes
// away from the next, so that an index that runs past it reaches no other. Its addresses are not
// used again soon, so that a pointer to freed memory is noticed too.
#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <span>

#include "emulator/machine/region.h"

namespace kernvet::cuda::ptx {

inline constexpr Index kDeviceBytes = Index{16} << 30;
inline constexpr Index kMostTouchedWhileSkimming = 32 << 20;  // bytes

class DeviceMemory {
 public:
  enum class Kind { pinned = 1, device = 2, managed = 3 };  // CUDA's numbers
  struct Range {
    Address begin;
    Index bytes;
    Kind kind;
    bool has_own_pages = true;
  };

  // These three throw Error where CUDA returns one.
  // While skimming, a large allocation is not filled, and takes none of the device's memory.
  void* allocate(std::size_t bytes, Kind kind, std::byte leftover, bool skims);
  void release(void* memory);
  void release_all();
  // Lets kernels use memory of the host's, such as a case's tensor, until it is taken back.
  void lend(Buffer buffer, Kind kind);
  void take_back(Address begin);

  Index free_bytes() const;
  Index peak_bytes(bool resets);
  std::optional<Range> range_of(const void* pointer) const;
  // Throws Fault unless the bytes lie in one allocation. `what` is such as "cudaMemset".
  void check_range(const void* first, Index bytes, std::string_view what) const;
  // Adds all else that a launch may touch. Memory that one of its parameters points to is named
  // after that.
  std::vector<Buffer> buffers_for(std::span<const std::pair<int, Address>> pointers,
                                  std::vector<Buffer> buffers) const;

 private:
  // The addresses that are kept for one allocation, which lies in their middle.
  struct Slot {
    Range range;
    Index capacity, filled_bytes;
    bool is_free;
  };
  const Slot* slot_of(Address address) const;
  void free(Slot& slot);

  mutable std::mutex mutex_;
  std::map<Address, Slot> slots_;
  std::map<std::pair<Index, Kind>, std::deque<Address>>
      freed_;  // by capacity and kind, oldest first
  std::vector<std::pair<Buffer, Kind>> lent_;
  Index used_bytes_ = 0, peak_bytes_ = 0;
};

}  // namespace kernvet::cuda::ptx
