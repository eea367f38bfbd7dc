// Turns a function of one lane's values into a Map over a warp, in a loop that the compiler
// vectorizes. Every lane is computed, whether it is active or not, so no function may trap.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#include "emulator/ptx/kernel.h"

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
[[gnu::always_inline]] inline void map_lanes(const void* const* sources, void* result,
                                             Result (F::*)(Sources...) const,
                                             std::index_sequence<kIndex...>) {
  Lane<Result> values[kWarp];
  for (int lane = 0; lane < kWarp; ++lane) {
    values[lane] = to_lane(
        F()(from_lane<Sources>(static_cast<const Lane<Sources>*>(sources[kIndex])[lane])...));
  }
  std::memcpy(result, values, sizeof values);
}

template <class F, class Result, class... Sources>
constexpr auto indices_of(Result (F::*)(Sources...) const) {
  return std::index_sequence_for<Sources...>();
}

template <class F>
[[gnu::always_inline]] inline void map_lanes(const void* const* sources, void* result) {
  map_lanes(sources, result, &F::operator(), indices_of(&F::operator()));
}

template <class F>
constexpr Map lanewise(F /*function*/) {
  return [](const void* const* sources, void* result) { map_lanes<F>(sources, result); };
}

#ifdef __x86_64__
template <class F>
[[gnu::target("avx2,fma")]] void map_lanes_with_fma(const void* const* sources, void* result) {
  map_lanes<F>(sources, result);
}
#endif

// For a function that x86's first vector instructions cannot express, such as an FMA.
template <class F>
Map lanewise_with_fma(F function) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return map_lanes_with_fma<F>;
#endif
  return lanewise(function);
}

void run_map(const Step& step, Warp& warp, Word lanes);

inline constexpr Map kAdd32 = lanewise([](Word a, Word b) { return a + b; });
inline constexpr Map kAdd64 = lanewise([](Wide a, Wide b) { return a + b; });
inline constexpr Map kAnd32 = lanewise([](Word a, Word b) { return a & b; });
inline constexpr Map kOr32 = lanewise([](Word a, Word b) { return a | b; });
inline constexpr Map kXor32 = lanewise([](Word a, Word b) { return a ^ b; });
inline constexpr Map kNot32 = lanewise([](Word a) { return ~a; });

}  // namespace kernvet::cuda::ptx
