// Dropout's random numbers, one element at a time, as the contract words them.
#pragma once

#include <array>
#include <cstdint>

#include "reference/spec/dtype.h"

namespace kernvet::reference {

// Philox4x32-10 of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
std::array<std::uint32_t, 4> philox(std::array<std::uint32_t, 4> counter,
                                    std::array<std::uint32_t, 2> key);

// Whether dropout keeps key j for query i. `stream` is offset + b * Hq + h.
bool dropout_keeps(double dropout_p, std::uint64_t seed, std::uint64_t stream, Index i, Index j);

}  // namespace kernvet::reference
