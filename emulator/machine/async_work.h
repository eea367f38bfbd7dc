// Hopper's copies and products go on beside the threads that start them. The emulator does such
// work at once, but lets a thread rely on it only after a wait: its own, or one that it comes
// after. Each 16-byte chunk of shared memory remembers the work that last wrote and read it.
#pragma once

#include <deque>
#include <vector>

#include "emulator/machine/ordering.h"

namespace kernvet::cuda::ptx {

inline constexpr int kWarpgroup = 4;  // warps
inline constexpr int kAsyncChunk = 16;

// Things that complete in order, such as an mbarrier's phases, and which warps have seen how many.
class Progress {
 public:
  void witness(int warp, Word count, Word time);
  // Whether `who` comes after a warp saw this many.
  bool is_known(Word count, const Accessor& who, const Ordering& ordering) const;
  bool was_seen(Word count) const { return count <= most_; }

 private:
  struct Sighting {
    Word count, time;
  };
  std::vector<std::vector<Sighting>> sightings_;  // by warp, rising
  Word most_ = 0;
};

struct AsyncWork {
  enum class Kind { load, store, product, small_load };  // the last is cp.async
  static constexpr Word kNever = ~Word{0};

  Kind kind;
  Site site;
  int thread;
  const Progress* progress;
  Word count = kNever;  // it is done when its progress has come this far
  Word known_by = 0;    // warps
};

class AsyncAccesses {
 public:
  AsyncAccesses(int bytes, int warps, const Ordering& ordering);

  void start_block();
  // Both last until the next block starts.
  Progress& new_progress() { return progress_.emplace_back(); }
  AsyncWork& start(const AsyncWork& work) { return work_.emplace_back(work); }
  // A copy that no thread has waited for, or null.
  const AsyncWork* unfinished_copy() const;

  // An access by a thread, or by the work that it starts. These throw Fault.
  void check_read(Word address, int bytes, const Accessor& who);
  void check_write(Word address, int bytes, const Accessor& who);
  void note_read(Word address, AsyncWork& work);
  void note_write(Word address, AsyncWork& work);

  // Whether threads have touched the chunk themselves since work last wrote it.
  bool is_touched(Word address) const { return chunks_[address / kAsyncChunk].is_touched; }
  void touch(Word address, int bytes, bool is_touched = true);

  // Work sees a thread's write only if a proxy fence lies between them.
  void pass_proxy_fence(int warp);
  bool is_fenced(int warp, Word time, const Accessor& who) const {
    return fenced_[warp].is_known(time + 1, who, ordering_);
  }

 private:
  struct Chunk {
    AsyncWork* write = nullptr;
    bool is_touched = false;
  };

  void require_done(AsyncWork* work, Word address, const Accessor& who, const char* verb) const;

  const Ordering& ordering_;
  int readers_;  // the products of each warpgroup, and then stores
  std::vector<Chunk> chunks_;
  std::vector<AsyncWork*> reads_;  // [chunk][reader]
  std::vector<Progress> fenced_;   // by warp: the time before which its writes are fenced
  std::deque<Progress> progress_;
  std::deque<AsyncWork> work_;
};

}  // namespace kernvet::cuda::ptx
