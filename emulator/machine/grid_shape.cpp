#include "emulator/machine/grid_shape.h"

#include <fmt/format.h>

namespace kernvet::cuda::ptx {

std::string name_of_place(const Extent& place, const Extent& extent) {
  if (extent[1] == 1 && extent[2] == 1) return std::to_string(place[0]);
  return fmt::format("({})", fmt::join(place, ", "));
}

Extent GridShape::place_of_block(Word cluster_index, Word rank) const {
  Extent place = place_in(clusters(), cluster_index);
  const Extent within = place_in(cluster, rank);
  for (int axis = 0; axis < 3; ++axis) place[axis] = place[axis] * cluster[axis] + within[axis];
  return place;
}

}  // namespace kernvet::cuda::ptx
