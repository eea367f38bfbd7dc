// Where wgmma and tcgen05 find an operand in shared memory. A row is one of a[m][k], or of b[n][k].
#pragma once

#include <bitset>

#include "emulator/machine/tensor_map.h"

namespace kernvet::cuda::ptx {

using RowSet = std::bitset<256>;  // of a matrix that a descriptor describes

struct MatrixDescriptor {
  Word start, leading_offset, stride_offset;  // bytes
  Word base_offset;                           // for a swizzle that does not start on its period
  Word span, atom;                            // of the swizzle; a span of 16 is none

  explicit constexpr MatrixDescriptor(std::uint64_t bits)
      : start((bits & 0x3FFF) << 4),
        leading_offset((bits >> 16 & 0x3FFF) << 4),
        stride_offset((bits >> 32 & 0x3FFF) << 4),
        base_offset(bits >> 61 == 0 ? 0 : bits >> 49 & 7),
        span(bits >> 61 == 0   ? 16
             : bits >> 61 == 1 ? 128
                               : 256 >> (bits >> 62)),
        atom(bits >> 61 == 1 ? 32 : 16) {}

  // A row has 32 bytes along k. This is the address of their first or second half.
  constexpr Word chunk_of_row(Word row, Word half) const {
    return swizzled(start + row % 8 * span + row / 8 * stride_offset +
                        half * (span == 16 ? leading_offset : 16),
                    span, atom);
  }
  // A transposed operand has element k of all rows side by side. This is the chunk from `byte` on.
  constexpr Word chunk_across_rows(Word byte, Word k) const {
    const Word period = atom == 16 ? 8 : 4;
    const Word along_rows = span == 16 ? stride_offset : leading_offset;
    const Word along_k = span == 16 ? leading_offset : stride_offset;
    return swizzled(
        start + byte % span + byte / span * along_rows + k % period * span + k / period * along_k,
        span, atom);
  }
};

}  // namespace kernvet::cuda::ptx
