#include "emulator/machine/lane_access.h"

#include <algorithm>
#include <cstring>

#include "emulator/machine/vectorized.h"

namespace kernvet::cuda::ptx {
namespace {

void summarize_lanes(LaneAccess& __restrict own, const Address* __restrict all) {
  const Address first = all[std::countr_zero(own.lanes)], lanes = own.lanes, bytes = own.bytes;
  Address lowest = first, highest = first, bits = 0;
  for (int lane = 0; lane < kWarp; ++lane) {
    const Address taken = -Address{(lanes & kLaneBits<Wide>[lane]) != 0};
    const Address address = (all[lane] & taken) | (first & ~taken);
    own.addresses[lane] = address;
    lowest = std::min(lowest, address);
    highest = std::max(highest, address);
    bits |= address;
  }
  own.lowest = lowest;
  own.highest = highest;
  own.is_aligned = (bits & (bytes - 1)) == 0;
  Wide follows = 0;
#pragma GCC unroll 32
  for (int lane = 1; lane < kWarp; ++lane)
    follows |= Wide{all[lane] == all[lane - 1] + bytes && all[lane] % kPage != 0} << lane;
  own.run_starts = lanes & ~(follows & lanes << 1);
}

}  // namespace

void LaneAccess::assign(const Address (&all)[kWarp], Word some, int its_bytes) {
  lanes = some;
  bytes = its_bytes;
  run_vectorized<summarize_lanes>(*this, all);
}

int LaneAccess::sectors() const {
  int count = 0;
  bool is_rising = true;
  Address next = 0;  // the sector after those that are counted
  for_each_run([&](int first, int run) {
    const Address begin = addresses[first] / kSector,
                  end = addresses[first + run - 1] / kSector + 1;
    is_rising = is_rising && begin + 1 >= next;
    count += static_cast<int>(end - std::max(begin, next));
    next = end;
  });
  if (is_rising) return count;
  Address all[kWarp];
  std::ranges::transform(addresses, all, [](Address each) { return each / kSector; });
  std::ranges::sort(all);
  return static_cast<int>(std::ranges::unique(all).begin() - all);
}

// The hardware serves 128 bytes' worth of lanes at a time, and a bank one word in each pass.
int LaneAccess::bank_conflicts() const {
  const int shift = std::countr_zero<Word>(std::max(bytes, 4)), at_once = 128 >> shift;
  int conflicts = 0;
  for (int first = 0; first < kWarp; first += at_once) {
    // Each pass serves, in every bank, the lanes that want the same unit as the last of them.
    Word waiting = lanes & kAllLanes >> (kWarp - at_once) << first;
    while (waiting != 0) {
      Address served[kWarp];
      const auto unit_of = [&](int lane) { return addresses[lane] >> shift; };
      for_each_bit(waiting,
                   [&](int lane) { served[unit_of(lane) & (at_once - 1)] = unit_of(lane); });
      Word left = 0;
      for_each_bit(waiting, [&](int lane) {
        left |= Word{served[unit_of(lane) & (at_once - 1)] != unit_of(lane)} << lane;
      });
      waiting = left;
      conflicts += waiting != 0 ? 1 : 0;
    }
  }
  return conflicts;
}

}  // namespace kernvet::cuda::ptx
