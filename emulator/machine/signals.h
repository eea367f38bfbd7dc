// The order between blocks. A write that may be a flag is a signal, and has a time on the launch's
// one clock. It tells how far each warp of its block had come, and how far that was fenced. A warp
// that reads a flag has heard all signals up to the flag's last write, and so comes after what they
// tell of. That is more than a GPU promises, but needs no clock with an entry for each block.
#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "emulator/machine/ordering.h"

namespace kernvet::cuda::ptx {

class Signals {
 public:
  // Others see a write only if it was fenced. It is enough that a read was done.
  enum class Stage { done, fenced };

  // One block's part in them.
  class Station {
   public:
    Station(Signals& signals, Ordering& ordering) : signals_(signals), ordering_(ordering) {}

    void start_block(Word block);
    // Comes before the warp's write. A plain write is a signal only after a fence.
    void send(int warp, bool is_strong);
    // Whether `listener` has heard that the warp of another block had come past `time`.
    bool has_heard(int listener, Word block, int warp, Word time, Stage stage) const;

   private:
    struct Answer {
      Wide key = ~Wide{0};
      Word until = 0, sent = 0;
    };

    Signals& signals_;
    Ordering& ordering_;
    Word block_ = 0;
    Ordering::Clock told_;
    mutable std::array<Answer, 2> last_answers_;  // by stage
  };

  // They are kept only if the kernel has a strong read, which could hear them.
  explicit Signals(bool are_kept) : are_kept_(are_kept) {}

  bool are_kept() const { return are_kept_; }
  Word now() const { return now_.load(std::memory_order_relaxed); }
  void clear() { news_.clear(); }

 private:
  struct News {
    Word until, sent;  // in the block's time, and in the launch's
  };

  bool are_kept_;
  std::atomic<Word> now_ = 0;
  std::mutex mutex_;
  std::unordered_map<Wide, std::vector<News>> news_;  // by block, warp and stage
};

}  // namespace kernvet::cuda::ptx
