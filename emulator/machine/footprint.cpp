#include "emulator/machine/footprint.h"

#include <algorithm>
#include <bit>

namespace kernvet::cuda::ptx {

Footprint::Footprint(Address begin, Address end, bool is_dense)
    : first_(begin / kLineBytes * kLineBytes),
      line_count_(static_cast<Index>((end - first_) / kLineBytes) + 1),
      lines_(line_count_, is_dense),
      is_touched_(line_count_ / kLinesInGroup + 1) {}

void Footprint::append_spans(Use use, std::vector<Span>& spans) const {
  for (Index first = 0; first < line_count_; first += kLinesInGroup) {
    if (!is_touched_[first / kLinesInGroup]) continue;
    for (Index line = first; line < std::min(first + kLinesInGroup, line_count_); ++line) {
      // Adding its lowest bit clears the lowest run of ones.
      for (Line bits = lines_[line]; bits != 0; bits &= bits + (bits & -bits)) {
        const int offset = std::countr_zero(bits);
        const Address begin = first_ + line * kLineBytes + offset;
        if (spans.empty() || spans.back().use != use || spans.back().end != begin)
          spans.push_back({begin, begin, use});
        spans.back().end += std::countr_one(bits >> offset);
      }
    }
  }
}

}  // namespace kernvet::cuda::ptx
