#include "reference/numerics/indices.h"

#include <algorithm>
#include <numeric>

namespace kernvet::reference {

Indices indices_below(Index count) {
  Indices indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

std::vector<Indices> runs_of(const Indices& indices, Index most) {
  std::vector<Indices> runs;
  for (Index first = 0; first < std::ssize(indices); first += most) {
    runs.emplace_back(indices.begin() + first,
                      indices.begin() + std::min<Index>(first + most, std::ssize(indices)));
  }
  return runs;
}

}  // namespace kernvet::reference
