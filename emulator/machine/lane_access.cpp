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
}

Word starts_of_runs(const LaneAccess& own) {
  Address before[kWarp + 1];
  before[0] = 0;
  std::memcpy(before + 1, own.addresses, sizeof own.addresses);
  Address follows = 0;
  for (int lane = 0; lane < kWarp; ++lane) {
    const Address address = own.addresses[lane];
    follows |= -Address{address == before[lane] + own.bytes} & -Address{address % kPage != 0} &
               kLaneBits<Wide>[lane];
  }
  return own.lanes & ~(follows & own.lanes << 1);
}

}  // namespace

void LaneAccess::assign(const Address (&all)[kWarp], Word some, int its_bytes) {
  lanes = some;
  bytes = its_bytes;
  run_vectorized<summarize_lanes>(*this, all);
}

void LaneAccess::find_runs() { run_starts = run_vectorized<starts_of_runs>(*this); }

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
  const Address base = lowest / kSector;
  if (highest / kSector - base < 64) {
    Wide touched = 0;
    for (const Address each : addresses) touched |= Wide{1} << (each / kSector - base);
    return std::popcount(touched);
  }
  Address all[kWarp];
  std::ranges::transform(addresses, all, [](Address each) { return each / kSector; });
  std::ranges::sort(all);
  return static_cast<int>(std::ranges::unique(all).begin() - all);
}

}  // namespace kernvet::cuda::ptx
