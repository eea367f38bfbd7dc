// What every kernel's file includes. A kernel is a struct with Params, kThreads and run(). It may
// be a template of one int, its variant. The host launches it by the struct's name and that
// variant, which a GPU finds in a KernelTable and the emulator finds in the PTX.
#pragma once

#include <algorithm>
#include <cmath>
#include <typeinfo>

#include "optimized/cuda/runtime/device.h"
#include "optimized/cuda/runtime/views.h"

#define KERNVET_DEVICE __device__ __forceinline__
#include "optimized/cuda/kernels/ptx.cuh"

namespace kernvet::cuda::kernels {

// How many blocks a multiprocessor should have the registers for.
template <class Kernel>
constexpr int least_blocks() {
  if constexpr (requires { Kernel::kLeastBlocks; }) {
    return Kernel::kLeastBlocks;
  } else {
    return 0;
  }
}

template <class Kernel>
__global__ __launch_bounds__(Kernel::kThreads,
                             least_blocks<Kernel>()) void entry(const __grid_constant__
                                                                typename Kernel::Params params) {
  Kernel::run(params);
}

// This also makes nvcc compile the kernel.
template <class Kernel>
void add_kernel(KernelTable& table) {
  table.push_back(
      {kernel_named_in(typeid(Kernel).name()), reinterpret_cast<const void*>(&entry<Kernel>)});
}

// Adds the variants from 0 to kCount - 1.
template <template <int> class Kernel, int kCount>
void add_variants(KernelTable& table) {
  if constexpr (kCount > 1) add_variants<Kernel, kCount - 1>(table);
  add_kernel<Kernel<kCount - 1>>(table);
}

template <int kCount>
struct alignas(kCount >= 4 ? 16 : 4 * kCount) Words {
  Word words[kCount];
};
using Chunk = Words<4>;
struct alignas(8) Pair {
  float x, y;
};

inline constexpr float kInfinity = __builtin_inff();
inline constexpr float kLog2E = 1.44269504088896341F;

KERNVET_DEVICE int lane_index() { return thread_index() & (kWarp - 1); }
KERNVET_DEVICE int unhoisted_lane_index() { return unhoisted_thread_index() & (kWarp - 1); }
KERNVET_DEVICE int warp_index() { return thread_index() >> 5; }
KERNVET_DEVICE Index grid_thread_index() {
  return Index{block_index()} * block_threads() + thread_index();
}
KERNVET_DEVICE int smaller(int a, int b) { return a < b ? a : b; }
KERNVET_DEVICE int larger(int a, int b) { return a > b ? a : b; }
KERNVET_DEVICE float exp_approx(float x) { return exp2_approx(x * kLog2E); }
KERNVET_DEVICE float shuffle(float value, int from_lane) {
  return float_of(shuffle_bits(bits_of(value), from_lane));
}
// Tells the compiler that all lanes have this value, so that a branch on it cannot part them.
KERNVET_DEVICE int same_in_warp(int value) { return static_cast<int>(shuffle_bits(value, 0)); }

struct Sum {
  KERNVET_DEVICE float operator()(float a, float b) const { return a + b; }
};
struct Max {
  KERNVET_DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Over each aligned team of `threads`, a power of two; every member gets the result. The whole
// block must call it, and a team of several warps uses a word for each warp from `scratch`.
template <class Combine>
KERNVET_DEVICE float reduce(float value, int threads, Combine combine, SharedAddress scratch = 0) {
  for (int step = 1; step < smaller(threads, kWarp); step *= 2)
    value = combine(value, shuffle_across(value, step));
  if (threads <= kWarp) return value;
  if (lane_index() == 0) store_shared(scratch + 4 * warp_index(), value);
  sync_block();
  const int warps = threads / kWarp, first = warp_index() & -warps;
  value = load_shared<float>(scratch + 4 * first);
  for (int warp = first + 1; warp < first + warps; ++warp)
    value = combine(value, load_shared<float>(scratch + 4 * warp));
  sync_block();
  return value;
}

}  // namespace kernvet::cuda::kernels
