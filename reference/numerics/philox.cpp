#include "reference/numerics/philox.h"

#include <cmath>

namespace kernvet::reference {
namespace {

std::uint32_t low(std::uint64_t word) { return static_cast<std::uint32_t>(word); }
std::uint32_t high(std::uint64_t word) { return static_cast<std::uint32_t>(word >> 32); }

}  // namespace

std::array<std::uint32_t, 4> philox(std::array<std::uint32_t, 4> counter,
                                    std::array<std::uint32_t, 2> key) {
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xD2511F53} * counter[0];
    const std::uint64_t second = std::uint64_t{0xCD9E8D57} * counter[2];
    counter = {high(second) ^ counter[1] ^ key[0], low(second), high(first) ^ counter[3] ^ key[1],
               low(first)};
    key = {key[0] + 0x9E3779B9, key[1] + 0xBB67AE85};
  }
  return counter;
}

bool dropout_keeps(double dropout_p, std::uint64_t seed, std::uint64_t stream, Index i, Index j) {
  const auto words =
      philox({low(j / 8), low(i), low(stream), high(stream)}, {low(seed), high(seed)});
  const std::uint32_t word = words[j % 8 / 2];
  const std::uint32_t number = j % 2 == 0 ? word & 0xFFFF : word >> 16;
  return number >= std::nearbyint(65536 * dropout_p);
}

}  // namespace kernvet::reference
