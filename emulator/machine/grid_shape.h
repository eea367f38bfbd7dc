// How a launch's blocks form clusters, whose blocks run together and reach one another's shared
// memory. Blocks, clusters and ranks are all numbered with x fastest.
#pragma once

#include <string>

#include "emulator/ptx/lanes.h"

namespace kernvet::cuda::ptx {

using Extent = std::array<Word, 3>;

inline double volume_of(const Extent& extent) { return 1.0 * extent[0] * extent[1] * extent[2]; }
inline Extent place_in(const Extent& extent, Word index) {
  return {index % extent[0], index / extent[0] % extent[1], index / extent[0] / extent[1]};
}
// "(3, 0, 1)", or "3" if the extent has one dimension.
std::string name_of_place(const Extent& place, const Extent& extent);

struct GridShape {
  Extent blocks, cluster;

  int ranks() const { return static_cast<int>(cluster[0] * cluster[1] * cluster[2]); }
  Extent clusters() const {
    return {blocks[0] / cluster[0], blocks[1] / cluster[1], blocks[2] / cluster[2]};
  }
  Extent place_of_block(Word cluster_index, Word rank) const;
  std::string name_of_block(Word cluster_index, Word rank) const {
    return name_of_place(place_of_block(cluster_index, rank), blocks);
  }
};

}  // namespace kernvet::cuda::ptx
