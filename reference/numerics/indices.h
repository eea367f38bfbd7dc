#pragma once

#include <vector>

#include "reference/spec/dtype.h"

namespace kernvet::reference {

using Indices = std::vector<Index>;

Indices indices_below(Index count);
// In runs of at most `most`.
std::vector<Indices> runs_of(const Indices& indices, Index most);

}  // namespace kernvet::reference
