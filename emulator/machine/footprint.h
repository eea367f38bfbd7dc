// The bytes of an allocation that a launch touched, so that it can be compared with work on other
// streams. They are kept exactly, since two streams may share a tensor column by column.
#pragma once

#include <atomic>
#include <vector>

#include "emulator/machine/address.h"
#include "emulator/machine/sparse_table.h"

namespace kernvet::cuda::ptx {

class Footprint {
 public:
  // Atomic and volatile accesses are `strong`, and two of those never race.
  enum class Use { read, write, strong };
  struct Span {
    Address begin, end;
    Use use;
    bool operator==(const Span&) const = default;
  };

  Footprint(Address begin, Address end, bool is_dense);

  // Many threads may call this at once.
  void add(Address begin, Address end) {
    begin -= first_;
    end -= first_;
    const Index last = static_cast<Index>((end - 1) / kLineBytes);
    Line bits = ~Line{0} << begin % kLineBytes;
    for (auto line = static_cast<Index>(begin / kLineBytes); line <= last;
         ++line, bits = ~Line{0}) {
      if (line == last) bits &= ~Line{0} >> -end % kLineBytes;
      const Line before = lines_[line].load(std::memory_order_relaxed);
      if ((bits & ~before) == 0) continue;
      if (before == 0 && !is_touched_[line / kLinesInGroup].load(std::memory_order_relaxed))
        is_touched_[line / kLinesInGroup].store(true, std::memory_order_relaxed);
      if ((bits | before) == ~Line{0}) {
        lines_[line].store(~Line{0}, std::memory_order_relaxed);
      } else {
        lines_[line].fetch_or(bits, std::memory_order_relaxed);
      }
    }
  }
  void append_spans(Use use, std::vector<Span>& spans) const;

 private:
  using Line = std::uint64_t;  // a bit for each byte
  static constexpr Address kLineBytes = 64;
  static constexpr Index kLinesInGroup = 512;

  Address first_;
  Index line_count_;
  SparseTable<std::atomic<Line>> lines_;
  SparseTable<std::atomic<bool>> is_touched_;  // by group
};

}  // namespace kernvet::cuda::ptx
