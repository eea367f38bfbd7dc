// A tensor map tells TMA, Hopper's copy engine, how a tensor lies in global memory and which box of
// it one copy moves. Its 128 bytes are meant to be opaque, but CuTe DSL writes them itself, so they
// are laid out as on a GPU.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "emulator/ptx/lanes.h"
#include "emulator/ptx/types.h"

namespace kernvet::cuda::ptx {

// TMA and the tensor cores permute the pieces of `atom` bytes within each `span` bytes (16, 32, 64
// or 128), by the bits of the address from 128 up.
constexpr Word swizzled(Word address, Word span, Word atom) {
  return address ^ (address / 128 * atom & (span - atom));
}

// Axes are innermost first. Codes are those of tensormap.replace.
struct TensorMap {
  static constexpr int kMostAxes = 5, kBytes = 128, kAlignment = 64;
  template <class T>
  using ByAxis = std::array<T, kMostAxes>;

  std::uint64_t address;
  ByAxis<std::uint64_t> strides;  // in bytes, from the second axis on
  ByAxis<Word> sizes, box;
  ByAxis<std::uint8_t> steps;
  std::uint8_t last_axis, type, interleave, swizzle, fills_with_nan, atomicity;

  using Bytes = std::array<std::byte, kBytes>;

  static TensorMap of_bytes(const Bytes& bytes);
  // From the arguments of cuTensorMapEncodeTiled. `objection` says if the driver would refuse them.
  static TensorMap of_driver(int type, int rank, const void* address, const std::uint64_t* sizes,
                             const std::uint64_t* strides, const Word* box, const Word* steps,
                             int interleave, int swizzle, int fill);

  // The rule of TMA that this map breaks, or an empty string.
  std::string objection(int arch) const;
  Bytes bytes() const;
  // The bytes of so many elements. Shared memory pads each sixteen of the last two types to 16
  // bytes.
  Index global_bytes_of(Index elements) const;
  Index shared_bytes_of(Index elements) const {
    return is_padded() ? elements : global_bytes_of(elements);
  }
  bool is_padded() const { return type == 14 || type == 15; }
  const Type* type_of_sums() const;  // null if a reduction cannot take the tensor
  bool is_tf32() const { return type == 11 || type == 12; }
  bool flushes_subnormals() const { return type == 8 || type == 12; }
  Word swizzle_span() const { return 16U << swizzle; }
  Word swizzle_atom() const { return atomicity == 0 ? 16 : atomicity == 3 ? 64 : 32; }
};

}  // namespace kernvet::cuda::ptx
