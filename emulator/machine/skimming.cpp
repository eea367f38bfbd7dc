#include "emulator/machine/skimming.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace kernvet::cuda::ptx {

std::vector<Word> skimmed_blocks(const std::array<Word, 3>& grid) {
  constexpr Word kMostRunWhole = 256, kHalvings = 4;
  const Word count = grid[0] * grid[1] * grid[2];
  if (count <= kMostRunWhole) {
    std::vector<Word> all(count);
    std::iota(all.begin(), all.end(), 0);
    return all;
  }
  std::set<Word> chosen;
  const auto add = [&](const std::array<Word, 3>& place) {
    chosen.insert(place[0] + grid[0] * (place[1] + grid[1] * place[2]));
  };
  for (Word corner = 0; corner < 8; ++corner)
    add({(corner & 1) * (grid[0] - 1), (corner >> 1 & 1) * (grid[1] - 1),
         (corner >> 2) * (grid[2] - 1)});
  for (int axis = 0; axis < 3; ++axis) {
    for (Word halvings = 1; halvings <= kHalvings; ++halvings) {
      std::array<Word, 3> place{grid[0] - 1, grid[1] - 1, grid[2] - 1};
      place[axis] = grid[axis] >> halvings;
      add(place);
      place[axis] -= std::min<Word>(place[axis], 1);
      add(place);
    }
  }
  // The last block has the largest offsets, and so gives the plainest finding.
  return {chosen.rbegin(), chosen.rend()};
}

}  // namespace kernvet::cuda::ptx
