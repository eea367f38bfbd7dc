// A kernel's shared accesses repeat a few patterns of addresses, at many places. So what depends
// only on the pattern is worked out once.
#pragma once

#include <memory>

#include "emulator/machine/lane_access.h"

namespace kernvet::cuda::ptx {

struct SharedPattern {
  static constexpr Word kChunkBytes = 16;
  struct Chunk {
    Word number, bytes;  // counted from the lowest that is touched, and as a mask
  };

  alignas(64) Word offsets[kWarp];  // from the start of that chunk
  Word lanes = 0;
  int bytes = 0;
  int bank_conflicts = 0;  // how many more passes it needs than it would with no conflict
  bool overlaps = false;   // two lanes touch one byte
  int chunk_count = 0;
  Chunk chunks[4 * kWarp];
};

class SharedPatterns {
 public:
  // The access must be aligned, and lie in shared memory. The result lasts until the next call.
  const SharedPattern& of(const LaneAccess& access);

 private:
  std::array<std::unique_ptr<SharedPattern>, 256> by_hash_;
};

}  // namespace kernvet::cuda::ptx
