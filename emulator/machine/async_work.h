// TMA copies and wgmmas run asynchronously. The emulator does such work at once, but a thread may
// rely on it only after it has waited, or has synchronized with a thread that has. Each 16-byte
// chunk of shared memory remembers the work that last wrote and read it.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include "emulator/machine/ordering.h"

namespace kernvet::cuda::ptx {

inline constexpr int kWarpgroup = 4;  // warps
inline constexpr int kAsyncChunk = 16;

// A count that only rises, such as an mbarrier's phases, and when each warp saw it at each value.
class Progress {
 public:
  void witness(int warp, Word lanes, Word count, Word time);
  // Whether `who` has seen this count, or has since synchronized with a thread that had.
  bool is_known(Word count, const Accessor& who, const Ordering& ordering) const;
  bool was_seen(Word count) const { return count <= most_; }

 private:
  struct Sighting {
    Word count, time, lanes;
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
  Word count = kNever;       // the work is done when `progress` reaches this count
  Word known_by = 0;         // a mask of the warps that are known to have waited for it
  int known_by_thread = -1;  // one that knows of its end, though the rest of its warp may not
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
  // Checks and notes work's read of chunks. Returns whether any of them `is_touched`.
  bool read_chunks(std::span<const Word> addresses, const Accessor& who, AsyncWork& work);
  void write_chunks(std::span<const Word> addresses, const Accessor& who, AsyncWork& work);
  void note_write(Word address, AsyncWork& work);

  // Whether an ordinary load or store has touched the chunk since TMA last wrote it.
  bool is_touched(Word address) const { return touched_[address / kAsyncChunk] != 0; }
  void touch(Word address, int bytes, bool is_touched = true);

  // TMA and wgmma see an ordinary store only if a fence.proxy.async lies between them.
  void pass_proxy_fence(int warp);
  bool is_fenced(int warp, Word time, const Accessor& who) const {
    return fenced_[warp].is_known(time + 1, who, ordering_);
  }

 private:
  void require_done(AsyncWork* work, Word address, const Accessor& who, const char* verb) const {
    if (work == nullptr || (work->known_by >> who.warp & 1) != 0) return;
    if (!std::has_single_bit(who.lanes) || work->known_by_thread != who.first_thread())
      find_wait(work, address, who, verb);
  }
  void find_wait(AsyncWork* work, Word address, const Accessor& who, const char* verb) const;

  const Ordering& ordering_;
  int readers_;  // one for each warpgroup's wgmmas, and a last one for TMA's stores
  std::vector<AsyncWork*> writes_;     // by chunk
  std::vector<std::uint8_t> touched_;  // by chunk
  std::vector<AsyncWork*> reads_;      // [reader][chunk]
  std::vector<Progress> fenced_;       // by warp: the time before which its writes are fenced
  std::deque<Progress> progress_;
  std::deque<AsyncWork> work_;
};

}  // namespace kernvet::cuda::ptx
