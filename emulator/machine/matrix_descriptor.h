// Where wgmma finds an operand in shared memory. A row is one of a[64][k], or of b[n][k].
#pragma once

#include "emulator/machine/tensor_map.h"

namespace kernvet::cuda::ptx {

struct MatrixDescriptor {
  Word start, leading_offset, stride_offset;  // bytes
  Word base_offset;                           // for a swizzle that does not start on its period
  Word span;                                  // of the swizzle; 16 is none

  explicit constexpr MatrixDescriptor(std::uint64_t bits)
      : start((bits & 0x3FFF) << 4),
        leading_offset((bits >> 16 & 0x3FFF) << 4),
        stride_offset((bits >> 32 & 0x3FFF) << 4),
        base_offset(bits >> 49 & 7),
        span(bits >> 62 == 0 ? 16 : 256 >> (bits >> 62)) {}

  // A row has 32 bytes along k. This is the address of their first or second half.
  constexpr Word chunk_of_row(Word row, Word half) const {
    return swizzled(start + row % 8 * span + row / 8 * stride_offset +
                        half * (span == 16 ? leading_offset : 16),
                    span);
  }
  // In a transposed operand, a 16-byte chunk holds element k of eight consecutive rows.
  constexpr Word chunk_of_eight_rows(Word first_row, Word k) const {
    const Word byte = 2 * first_row;
    const Word along_rows = span == 16 ? stride_offset : leading_offset;
    const Word along_k = span == 16 ? leading_offset : stride_offset;
    return swizzled(start + byte % span + byte / span * along_rows + k % 8 * span + k / 8 * along_k,
                    span);
  }
};

}  // namespace kernvet::cuda::ptx
