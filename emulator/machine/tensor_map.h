// A tensor map tells TMA, Hopper's copy engine, how a tensor lies in global memory and which box of
// it one copy moves. Its 128 bytes are opaque to programs, so the emulator has a layout of its own.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "emulator/ptx/lanes.h"

namespace kernvet::cuda::ptx {

// Both TMA and wgmma permute the 16-byte chunks of each `span` bytes (16, 32, 64 or 128) by the
// bits of the address from 128 up.
constexpr Word swizzled(Word address, Word span) { return address ^ (address >> 3 & (span - 16)); }

// Axes are innermost first. Codes are those of tensormap.replace, which starts from all zeros.
struct TensorMap {
  static constexpr int kMostAxes = 5, kBytes = 128, kAlignment = 64;
  template <class T>
  using ByAxis = std::array<T, kMostAxes>;

  std::uint64_t address;
  std::uint64_t unused;           // CuTe clears a bit here
  ByAxis<std::uint64_t> strides;  // in bytes, from the second axis on
  ByAxis<Word> sizes, box;
  ByAxis<std::uint8_t> steps;
  std::uint8_t last_axis, type, interleave, swizzle, fills_with_nan;

  // From the arguments of cuTensorMapEncodeTiled. `objection` says if the driver would refuse them.
  static TensorMap of_driver(int type, int rank, const void* address, const std::uint64_t* sizes,
                             const std::uint64_t* strides, const Word* box, const Word* steps,
                             int interleave, int swizzle, int fill);

  // The rule of TMA that this map breaks, or an empty string.
  std::string objection() const;
  std::array<std::byte, kBytes> bytes() const;
  int element_bytes() const;
  bool is_tf32() const { return type == 11 || type == 12; }
  bool flushes_subnormals() const { return type == 8 || type == 12; }
  Word swizzle_span() const { return 16U << swizzle; }
};
static_assert(sizeof(TensorMap) <= TensorMap::kBytes);

}  // namespace kernvet::cuda::ptx
