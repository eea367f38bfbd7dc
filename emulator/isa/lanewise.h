// Turns a function of one lane's values into a step over a warp, in a loop that the compiler
// vectorizes. Every lane is computed, whether it is active or not, so no function may trap.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#include "emulator/machine/vectorized.h"
#include "emulator/machine/warp.h"

namespace kernvet::cuda::ptx {

// A register's lane for a value of this type.
template <class T>
using Lane = std::conditional_t<sizeof(T) == 8, Wide, Word>;

template <class T>
[[gnu::always_inline]] inline T from_lane(Lane<T> bits) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::bit_cast<T>(bits);
  } else {
    return static_cast<T>(bits);
  }
}

template <class T>
[[gnu::always_inline]] inline Lane<T> to_lane(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::bit_cast<Lane<T>>(value);
  } else if constexpr (std::is_same_v<T, bool>) {
    return -Word{value};
  } else {
    return static_cast<Lane<T>>(value);
  }
}

template <class F, class Result, class... Sources, std::size_t... kIndex>
[[gnu::always_inline]] inline void map_lanes(const Step& step, Warp& warp, Word lanes,
                                             Result (F::*)(Sources...) const,
                                             std::index_sequence<kIndex...>) {
  const void* sources[] = {warp.in(step.operands[1 + kIndex])...};
  alignas(64) Lane<Result> values[kWarp];
  for (int lane = 0; lane < kWarp; ++lane) {
    values[lane] = to_lane(
        F()(from_lane<Sources>(static_cast<const Lane<Sources>*>(sources[kIndex])[lane])...));
  }
  warp.set_lanes(step.operands[0], values, lanes);
}

template <class F, class Result, class... Sources>
constexpr auto indices_of(Result (F::*)(Sources...) const) {
  return std::index_sequence_for<Sources...>();
}

template <class F>
void run_lanewise(const Step& step, Warp& warp, Word lanes) {
  map_lanes(step, warp, lanes, &F::operator(), indices_of(&F::operator()));
}

template <class F>
Map lanewise(F /*function*/) {
  return vectorized<run_lanewise<F>>();
}

inline const Map kAdd32 = lanewise([](Word a, Word b) { return a + b; });
inline const Map kAdd64 = lanewise([](Wide a, Wide b) { return a + b; });
inline const Map kAnd32 = lanewise([](Word a, Word b) { return a & b; });
inline const Map kOr32 = lanewise([](Word a, Word b) { return a | b; });
inline const Map kXor32 = lanewise([](Word a, Word b) { return a ^ b; });
inline const Map kNot32 = lanewise([](Word a) { return ~a; });

}  // namespace kernvet::cuda::ptx
