// TMA copies, wgmmas and tcgen05's instructions run asynchronously. The emulator does such work at
// once, but a thread may rely on it only after it has waited, or has synchronized with a thread
// that has. Each 16-byte chunk of shared memory remembers the work that last wrote and read it.
#pragma once

#include <bitset>
#include <deque>
#include <map>
#include <span>
#include <vector>

#include "emulator/machine/ordering.h"

namespace kernvet::cuda::ptx {

inline constexpr int kWarpgroup = 4;  // warps
inline constexpr int kAsyncChunk = 16;

// These two name things as `who` sees them. The second is empty for its own block.
std::string name_of_shared(Word address, int rank, const Accessor& who);
std::string name_of_other_block(int rank, const Accessor& who);

// A count that only rises, such as an mbarrier's phases, and when each warp saw it at each value.
class Progress {
 public:
  void witness(int warp, Word lanes, Word count, Word time);
  // Whether `who` has seen this count, or has since synchronized with a thread that had.
  bool is_known(Word count, const Accessor& who, const Ordering& ordering) const;
  // The same for any thread of a block, which together know what `clock` says.
  bool is_known_in_block(Word count, int rank, const Ordering::Clock& clock,
                         const Ordering& ordering) const;

 private:
  struct Sighting {
    Word count, time, lanes;
  };
  struct Witness {
    int warp;
    std::vector<Sighting> sightings;  // rising
  };
  std::vector<Witness> witnesses_;
};

struct AsyncWork {
  enum class Kind {
    load,  // this and the next are TMA's
    store,
    remote_store,    // st.async
    small_load,      // cp.async
    product,         // wgmma
    tensor_product,  // from here on, tcgen05's
    tensor_copy,
    tensor_load,
    tensor_store
  };
  static constexpr Word kNever = ~Word{0};

  bool is_product() const { return kind == Kind::product || kind == Kind::tensor_product; }
  bool is_done_for(const Accessor& who, const Ordering& ordering) {
    return known_by[who.warp] || find_wait(who, ordering);
  }
  // The race of an `access`, such as "reads tensor memory", with this work.
  Fault race_with(const Accessor& who, const std::string& access, bool is_reading) const;

  Kind kind;
  Accessor starter;
  const Progress* progress;
  Word count = kNever;  // the work is done when `progress` reaches this count
  std::bitset<kMostRanks * kMostWarps> known_by;  // the warps that are known to have waited for it
  std::pair<int, Word> known_by_lanes{};          // of a warp, though the rest of it may not know

 private:
  bool find_wait(const Accessor& who, const Ordering& ordering);
};

// TMA and the tensor cores see an ordinary store only if a fence.proxy.async lies between them.
// These are the fences that cover one block's shared memory.
class ProxyFences {
 public:
  explicit ProxyFences(const Ordering& ordering) : ordering_(ordering) {}

  void reset() { fenced_.clear(); }
  void pass(int warp);
  bool is_fenced(int warp, Word time, const Accessor& who) const {
    return !fenced_.empty() && fenced_[warp].is_known(time + 1, who, ordering_);
  }

 private:
  const Ordering& ordering_;
  std::vector<Progress> fenced_;  // by warp: the time before which its writes are fenced
};

// The work on one block's shared memory, which any block of its cluster may have started.
class AsyncAccesses {
 public:
  AsyncAccesses(int bytes, int rank, const Ordering& ordering);

  void start_block();
  // Both last until the next cluster starts.
  Progress& new_progress() { return progress_.emplace_back(); }
  AsyncWork& start(const AsyncWork& work);
  // Says that the block may not end before this copy, which `start` does for those with an
  // mbarrier.
  void take_part_in(const AsyncWork& copy) { copies_.push_back(&copy); }
  // A copy whose end no thread of the block knows of, or null. `exited` has what they know.
  const AsyncWork* unfinished_copy(const Ordering::Clock& exited) const;

  // An access by a thread, or by the work that it starts. These throw Fault.
  void check_read(Word address, int bytes, const Accessor& who);
  void check_write(Word address, int bytes, const Accessor& who);
  // Checks and notes work's read of chunks. Returns whether any of them `is_touched`.
  bool read_chunks(std::span<const Word> addresses, const Accessor& who, AsyncWork& work);
  void write_chunks(std::span<const Word> addresses, const Accessor& who, AsyncWork& work);
  void note_write(Word address, AsyncWork& work);
  void write_words(Word address, int bytes, AsyncWork& work);

  // Whether an ordinary load or store has touched the chunk since TMA last wrote it.
  bool is_touched(Word address) const { return touched_[address / kAsyncChunk] != 0; }
  void touch(Word address, int bytes, bool is_touched = true);

  ProxyFences fences;

 private:
  // The reads of one warpgroup's or one thread's products, or with no `progress`, of all copies.
  struct Reader {
    const Progress* progress;
    std::vector<AsyncWork*> reads;  // by chunk
  };

  void require_done(AsyncWork* work, Word address, const Accessor& who, const char* verb,
                    bool is_reading = false) const {
    if (work != nullptr && !work->is_done_for(who, ordering_))
      refuse(*work, address, who, verb, is_reading);
  }
  [[noreturn]] void refuse(const AsyncWork& work, Word address, const Accessor& who,
                           const char* verb, bool is_reading) const;
  void check_words(Word address, int bytes, const Accessor& who, const char* verb) const;
  std::vector<AsyncWork*>& reads_of(const AsyncWork& work);

  const Ordering& ordering_;
  int rank_;
  std::vector<AsyncWork*> writes_;          // by chunk
  std::vector<std::uint8_t> touched_;       // by chunk
  std::map<Word, AsyncWork*> word_writes_;  // by the address of each word that st.async wrote
  std::vector<Reader> readers_;
  std::deque<Progress> progress_;
  std::deque<AsyncWork> work_;
  std::vector<const AsyncWork*> copies_;
};

}  // namespace kernvet::cuda::ptx
