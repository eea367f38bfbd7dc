// The addresses that some lanes of a warp touch in one instruction, with what the checks need to
// know of them as a whole.
#pragma once

#include <cstring>

#include "emulator/machine/address.h"
#include "emulator/ptx/lanes.h"

namespace kernvet::cuda::ptx {

inline constexpr Address kSector = 32;  // the bytes that a cache fetches at once
inline constexpr Address kPage = 4096;

inline Word lanes_of_run(int first, int count) { return kAllLanes >> (kWarp - count) << first; }

struct LaneAccess {
  alignas(64) Address addresses[kWarp];  // a lane that takes no part repeats the first that does
  Word lanes = 0;
  int bytes = 0;  // of each lane
  Address lowest = 0, highest = 0;
  bool is_aligned = false;
  Word run_starts = 0;

  // `some` must have a lane.
  void assign(const Address (&all)[kWarp], Word some, int its_bytes);
  void find_runs();  // which the next two need

  // Calls visit(first, count) for each run: neighbouring lanes, whose bytes follow one another
  // within a page.
  template <class Visit>
  [[gnu::always_inline]] void for_each_run(Visit visit) const {
    const Wide ends = Wide{run_starts} | ~Wide{lanes};
    for_each_bit(run_starts,
                 [&](int first) { visit(first, 1 + std::countr_zero(ends >> (first + 1))); });
  }

  // The 32-byte sectors of global memory that it touches.
  int sectors() const;
};

// Copies one lane's bytes, with no call for the common sizes.
[[gnu::always_inline]] inline void copy_access(void* to, const void* from, int bytes) {
  switch (bytes) {
    case 2: std::memcpy(to, from, 2); break;
    case 4: std::memcpy(to, from, 4); break;
    case 8: std::memcpy(to, from, 8); break;
    case 16: std::memcpy(to, from, 16); break;
    default: std::memcpy(to, from, bytes);
  }
}

// The same for each of some lanes, from `from(lane)` to `to(lane)`.
template <class To, class From>
[[gnu::always_inline]] inline void for_each_copy(Word lanes, int bytes, To to, From from) {
  const auto copy = [&](auto size) {
    for_each_bit(lanes, [&](int lane) { std::memcpy(to(lane), from(lane), size); });
  };
  if (bytes == 16) return copy(std::integral_constant<std::size_t, 16>());
  if (bytes == 4) return copy(std::integral_constant<std::size_t, 4>());
  for_each_bit(lanes, [&](int lane) { copy_access(to(lane), from(lane), bytes); });
}

}  // namespace kernvet::cuda::ptx
