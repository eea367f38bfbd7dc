// kernels/ptx.cuh for the host: the same functions, on one fiber per thread. Every access is
// checked, and what a GPU leaves undefined throws DeviceError.
#pragma once

#include <cmath>
#include <cstring>

#include "optimized/cuda/runtime/minifloat.h"

namespace kernvet::cuda::emulated {

using SharedAddress = Word;

struct Place {
  int thread, block_threads, block;
};
extern thread_local constinit Place place;

inline int thread_index() { return place.thread; }
inline int unhoisted(int value) { return value; }
inline int unhoisted_thread_index() { return place.thread; }
inline int opaque(int value) { return value; }
inline const char* opaque(const char* pointer) { return pointer; }
inline int block_threads() { return place.block_threads; }
inline int block_index() { return place.block; }

void sync_block(int line = __builtin_LINE());
Word shuffle_bits(Word value, int from_lane);
inline float shuffle_across(float value, int lane_bits) {
  return float_of(shuffle_bits(bits_of(value), place.thread % 32 ^ lane_bits));
}

const void* read_shared(SharedAddress address, int bytes);
void* write_shared(SharedAddress address, int bytes);
void check_global(const void* address, int alignment);

template <class T>
T load_global(const void* address) {
  check_global(address, alignof(T));
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}
template <class T>
void store_global(void* address, const T& value) {
  check_global(address, alignof(T));
  std::memcpy(address, &value, sizeof(T));
}
template <class T>
T load_shared(SharedAddress address) {
  static_assert(sizeof(T) % 4 == 0, "races are tracked by the word");
  T value;
  std::memcpy(&value, read_shared(address, sizeof(T)), sizeof(T));
  return value;
}
template <class T>
void store_shared(SharedAddress address, const T& value) {
  static_assert(sizeof(T) % 4 == 0, "races are tracked by the word");
  std::memcpy(write_shared(address, sizeof(T)), &value, sizeof(T));
}

void copy_async(SharedAddress to, const void* from, int bytes);
inline void copy_chunk_async(SharedAddress to, const void* from, bool exists) {
  copy_async(to, from, exists ? 16 : 0);
}
void commit_copies();
void wait_copies(int groups_left);

void load_matrices(Word (&fragments)[4], SharedAddress row, bool transposed);
template <bool kTransposed>
void load_matrices(Word (&fragments)[4], SharedAddress row) {
  load_matrices(fragments, row, kTransposed);
}

void mma(DType a_type, DType b_type, float (&c)[4], const Word (&a)[4], Word b0, Word b1);
template <DType kA, DType kB>
void mma(float (&c)[4], const Word (&a)[4], Word b0, Word b1) {
  mma(kA, kB, c, a, b0, b1);
}

// Blocks run one at a time.
inline void atomic_add(float* address, float value) {
  const auto flushed = [](float x) { return std::abs(x) < 0x1p-126F ? std::copysign(0.0F, x) : x; };
  store_global(address, flushed(flushed(load_global<float>(address)) + flushed(value)));
}
inline void atomic_max(Word* address, Word value) {
  if (value > load_global<Word>(address)) *address = value;
}

inline float exp2_approx(float x) { return x < -126 ? 0 : std::exp2(x); }
inline float multiply_add(float a, float b, float c) {
  return static_cast<float>(static_cast<double>(a) * b + c);  // the product is exact
}
void sin_cos_turns(double turns, double& sine, double& cosine);

inline float widen_f16(Word bits) { return Minifloat::of(DType::f16).decode(bits); }

template <DType kType>
Word pack(float low, float high) {
  const auto narrow = [](float value) -> Word {
    if constexpr (kType == DType::f16) return Minifloat::of(kType).encode(value, false);
    const Word bits = bits_of(value);
    return std::isnan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  };
  return narrow(low) | narrow(high) << 16;
}

}  // namespace kernvet::cuda::emulated
