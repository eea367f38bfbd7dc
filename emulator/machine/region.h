// One allocation, as a launch sees it. Each granule (the bytes of the kernel's narrowest store) has
// a history: its last writer, and two of its readers.
//
// Most granules are written once, or read once and then written by the same thread. Such a granule
// has only a mark, which names a lane and a record that its whole instruction shares. Its history
// is written out when anything else touches it.
#pragma once

#include <array>
#include <mutex>
#include <optional>
#include <string>

#include "emulator/machine/footprint.h"
#include "emulator/ptx/lanes.h"

namespace kernvet::cuda::ptx {

// A tensor, or an allocation.
struct Buffer {
  std::string name;  // empty if the launch has no known reason to touch it
  Address begin = 0;
  Index bytes = 0;
  bool is_unknown = false;  // see skimming.h
};

struct LastWrite {
  Word block : 31;         // counted from 1; 0 is no write
  Word excuses_reads : 1;  // it is a swap, or an unordered write before it had the same value
  Word launch_time : 28;   // of the latest write, even if an earlier one stays on record
  Word is_bulk : 1;        // TMA stored it
  Word is_observed : 1;    // it was read as a flag
  Word is_for_block : 1;   // it is strong only towards its own block
  Word was_cached : 1;     // its sector had been read, so some cache may hold the old value
  Word block_time : 30, accumulates : 1, overwrites : 1;  // the last two as in Accessor
  Word site : 21, thread : 10, is_strong : 1;
};

struct EarlierRead {
  Word block : 31, is_strong : 1;  // the block is counted from 1
  Word block_time;
  Word site : 21, thread : 10, is_read_only : 1;
};

// Whoever changes a granule's mark or history holds the lock of its page; see global_memory.h.
class Region {
 public:
  // The lane is in the lowest five bits, so a warp's marks follow from that of its first lane.
  using Mark = Word;
  static constexpr Mark kUntouched = 0, kWrittenOut = 1, kIsRead = kWarp;

  // `shift` is the logarithm of a granule's bytes.
  Region(Buffer buffer, int shift, bool is_dense);

  std::string shown_name() const { return name.empty() ? "an allocation" : name; }
  bool is_watched() const { return state_ == State::watched; }
  // Returns whether the read must be checked.
  bool note_read() {
    State seen = state_.load(std::memory_order_acquire);
    if (seen == State::untouched) state_.compare_exchange_strong(seen, State::read);
    return seen == State::watched;
  }
  // Returns false if the region has been read already, with no record of that.
  bool watch();
  // Forgets every access, and leaves the region watched if it was.
  void start_again(bool watches);

  Index place_of(Address address) const {
    return static_cast<Index>((address >> shift_) - ((begin & -4) >> shift_));
  }
  // The mark of the warp's first lane, for a write; kUntouched if there is no room for the record.
  Mark share(const LastWrite& record);
  // The access that a mark names.
  LastWrite marked_access(Mark mark) const;
  // Writes the granule's history out, if need be.
  LastWrite& last_write(Index place) {
    if (marks[place] != kWrittenOut) write_out(place);
    return writes_[place];
  }
  // The same for one who holds no lock, and so must change nothing.
  LastWrite peek_at_write(Index place) const;
  // Where the bytes are kept that the launch's first write to the address replaced.
  std::byte* earlier_bytes(Address address) const {
    return &earlier_bytes_[static_cast<Index>(address - (begin & -4))];
  }

  Footprint& footprint(Footprint::Use use) {
    Footprint* made = made_footprints_[static_cast<int>(use)].load(std::memory_order_acquire);
    return made != nullptr ? *made : make_footprint(use);
  }
  void append_spans(std::vector<Footprint::Span>& spans) const;

  std::string name;
  Address begin, end;
  bool is_unknown;

  SparseTable<Mark> marks;  // once it is watched
  // These two are valid where a history is written out. Where several blocks accumulate, the last
  // write is that of the first of them, and the rival is that of the latest other.
  SparseTable<LastWrite> rivals;
  std::array<SparseTable<EarlierRead>, 2> reads;
  std::atomic<bool> has_rivals = false;
  std::array<std::atomic<bool>, 2> has_reads{};

 private:
  enum class State : std::uint8_t { untouched, read, watched };

  Index granules() const { return static_cast<Index>((end - begin) >> shift_) + 8; }
  void make_marks();
  void write_out(Index place);
  Footprint& make_footprint(Footprint::Use use);

  int shift_;
  bool is_dense_;
  std::atomic<State> state_ = State::untouched;
  std::mutex making_;  // of the tables
  SparseTable<LastWrite> shared_records_, writes_;
  SparseTable<std::byte> earlier_bytes_;
  std::atomic<bool> has_histories_ = false;
  std::array<std::optional<Footprint>, 3> footprints_;
  std::array<std::atomic<Footprint*>, 3> made_footprints_{};
  alignas(64) std::atomic<Index> shared_count_ = 0;
};

}  // namespace kernvet::cuda::ptx
