// A warp's 32 lanes run together, so a set of lanes is a mask with a bit for each.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "support/gpu.h"
#include "support/integers.h"

namespace kernvet::cuda::ptx {

// What a lane has in a register.
using Word = std::uint32_t;
using Wide = std::uint64_t;

constexpr Word bits_of(float value) { return std::bit_cast<Word>(value); }
constexpr float float_of(Word bits) { return std::bit_cast<float>(bits); }

inline constexpr Word kAllLanes = ~Word{0};

// Each lane's bit. A loop that reads these is vectorized where one that shifts is not.
template <class T = Word>
inline constexpr std::array<T, kWarp> kLaneBits = [] {
  std::array<T, kWarp> bits{};
  for (int lane = 0; lane < kWarp; ++lane) bits[lane] = T{1} << lane;
  return bits;
}();

// A step of a kernel, by its index. Findings use it to name the line that made an access.
using Site = Word;
inline constexpr Site kNoSite = (1 << 21) - 1;

// Calls f(i) for each bit i of the mask, lowest first.
template <class F>
[[gnu::always_inline]] inline void for_each_bit(Word mask, F f) {
  for (; mask != 0; mask &= mask - 1) f(std::countr_zero(mask));
}

}  // namespace kernvet::cuda::ptx
