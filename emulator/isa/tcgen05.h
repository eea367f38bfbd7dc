// What the tcgen05 instructions share. With .cta_group::2, one works on a pair: the two blocks of a
// cluster whose ranks differ only in their lowest bit.
#pragma once

#include "emulator/isa/access.h"

namespace kernvet::cuda::ptx {

inline void note_tensor_memory(Decoder& d) {
  d.note_async_work();
  d.kernel().has_tensor_memory = true;
}

// Returns the number of blocks that the instruction works on.
inline int take_cta_group(Decoder& d) {
  note_tensor_memory(d);
  return 1 + d.take_enum<int>({"cta_group::1", "cta_group::2"});
}

inline Operand take_tensor_address(Decoder& d, int index) {
  return d.resized(with_offset_added(d, take_address(d, index, Space::generic)), false, false);
}

struct TensorAddress {
  explicit TensorAddress(Word bits) : lane(bits >> 16), column(bits & 0xFFFF) {}
  Word lane, column;
};

// Block `index` of those that the instruction of `who` works on. Throws Fault.
inline Block& block_of_group(Warp& warp, const Accessor& who, int blocks, int index) {
  return warp.block.cluster.reach(warp.block.rank / blocks * blocks + index, who);
}

}  // namespace kernvet::cuda::ptx
