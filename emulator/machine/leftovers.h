// What memory holds before anything writes it. NaN shows in a product with zero, but a maximum, a
// comparison or a cast drops it. So other seeds leave numbers that are huge in every type.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace kernvet::cuda::ptx {

inline std::byte leftover_byte(std::uint64_t seed) {
  constexpr std::byte kNan{0xFF}, kHuge{0x7B}, kHugeNegative{0xFB};
  return std::array{kNan, kNan, kHuge, kHugeNegative}[seed % 4];
}

}  // namespace kernvet::cuda::ptx
