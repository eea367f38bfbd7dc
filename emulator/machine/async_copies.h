// The cp.async copies that one warp has in flight. A copy lands as late as it can, when its thread
// waits for it or exits, so that a missing wait always shows.
#pragma once

#include <utility>

#include "emulator/machine/shared_memory.h"
#include "emulator/ptx/kernel.h"

namespace kernvet::cuda::ptx {

class AsyncCopies {
 public:
  struct Batch {  // the lanes' copies from one instruction
    Word lanes;
    int bytes;
    Site site;
    bool is_recorded;  // see SharedMemory::start_copies
    std::array<Word, kWarp> groups, addresses;
  };

  AsyncCopies(SharedMemory& shared, int warp) : shared_(shared), warp_(warp) {}

  void reset() { committed_.fill(0); }
  // The caller fills in the addresses.
  Batch& add(Word lanes, int bytes, Site site, bool is_recorded) {
    return in_flight_.emplace_back(Batch{lanes, bytes, site, is_recorded, committed_});
  }
  void record_all() {
    for (Batch& batch : in_flight_) {
      if (!std::exchange(batch.is_recorded, true))
        shared_.record_copies(batch.addresses.data(), batch.bytes,
                              {warp_, batch.lanes, batch.site});
    }
  }
  void commit(Word lanes) {
    for (int lane = 0; lane < kWarp; ++lane)
      committed_[lane] += (lanes & kLaneBits<>[lane]) != 0 ? 1 : 0;
  }
  void wait(Word lanes, Word groups_left) {
    land(lanes, std::max(groups_left, groups_left + 1), [](auto...) {});
  }
  // Also lands the copies that are in no committed group. Calls then(address, bytes, who) for each.
  template <class Then>
  void land_all(Word lanes, Then then) {
    land(lanes, 0, then);
  }

 private:
  // A copy's age is the number of groups that its thread has committed since it started the copy.
  template <class Then>
  void land(Word lanes, Word least_age, Then then) {
    for (Batch& batch : in_flight_) {
      Word landing = 0;
      for (int lane = 0; lane < kWarp; ++lane)
        landing |= committed_[lane] - batch.groups[lane] >= least_age ? kLaneBits<>[lane] : 0;
      landing &= batch.lanes & lanes;
      if (landing == 0) continue;
      batch.lanes &= ~landing;
      shared_.land_copies(batch.addresses.data(), batch.bytes, {warp_, landing, batch.site},
                          batch.is_recorded);
      for_each_bit(landing, [&](int lane) {
        then(batch.addresses[lane], batch.bytes, Accessor{warp_, Word{1} << lane, batch.site});
      });
    }
    std::erase_if(in_flight_, [](const Batch& batch) { return batch.lanes == 0; });
  }

  SharedMemory& shared_;
  int warp_;
  std::vector<Batch> in_flight_;
  std::array<Word, kWarp> committed_{};
};

}  // namespace kernvet::cuda::ptx
