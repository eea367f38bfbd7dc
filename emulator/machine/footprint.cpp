#include "emulator/machine/footprint.h"

#include <algorithm>
#include <bit>

namespace kernvet::cuda::ptx {

void Footprint::take(Footprint& other) {
  for (const auto& [line, uses] : other.lines_) {
    auto& own = lines_[line];
    for (std::size_t use = 0; use < uses.size(); ++use) own[use] |= uses[use];
  }
  other.lines_.clear();
  other.last_line_ = kNoLine;
}

std::vector<Footprint::Span> Footprint::spans() const {
  std::vector<std::pair<std::uint64_t, std::array<std::uint64_t, 3>>> sorted(lines_.begin(),
                                                                             lines_.end());
  std::ranges::sort(sorted);
  std::vector<Span> all;
  for (const Use use : {Use::read, Use::write, Use::strong}) {
    for (const auto& [line, uses] : sorted) {
      // Adding its lowest bit clears the lowest run of ones.
      for (auto bits = uses[static_cast<int>(use)]; bits != 0; bits &= bits + (bits & -bits)) {
        const int first = std::countr_zero(bits);
        const std::uint64_t begin = line * kLineBytes + first;
        if (all.empty() || all.back().use != use || all.back().end != begin)
          all.push_back({begin, begin, use});
        all.back().end += std::countr_one(bits >> first);
      }
    }
  }
  return all;
}

}  // namespace kernvet::cuda::ptx
