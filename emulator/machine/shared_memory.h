// A block's shared memory. Each word remembers who touched it since the last barrier, so a race is
// found whichever way the warps happen to run.
#pragma once

#include <vector>

#include "optimized/cuda/runtime/minifloat.h"

namespace kernvet::cuda::emulated {

class SharedMemory {
 public:
  static constexpr int kSeveral = -1;  // as a thread: a whole warp, or more than one reader

  explicit SharedMemory(int bytes) : words_(bytes / 4), history_(bytes / 4) {}

  void start_block();  // everything is NaN
  void pass_barrier() { ++epoch_; }

  // All throw DeviceError.
  const Word* read(Word address, int bytes, int thread);
  Word* write(Word address, int bytes, int thread);
  // An asynchronous copy owns its 16 bytes from its start until it lands.
  void start_copy(Word address, int thread);
  Word* land_copy(Word address, int thread);

 private:
  struct History {
    Word written_in = 0, read_in = 0;  // epochs
    std::int16_t writer = 0, reader = 0;
  };
  static constexpr Word kInFlight = ~Word{0};

  History* history_of(Word address, int bytes, const char* verb);

  std::vector<Word> words_;
  std::vector<History> history_;
  Word epoch_ = 0;
};

// The passes beyond the fewest that a warp's accesses of one size need.
struct Access {
  int lane;
  Word address;
};
int bank_conflicts(const std::vector<Access>& accesses, int bytes);

}  // namespace kernvet::cuda::emulated
