// Rows of FP4 codes, two to a byte with the first in the low half.
#pragma once

#include "optimized/cpu/blocks/convert.h"

namespace kernvet::cpu {

// Rounds 2 · pairs values to nearest even, saturating. NaN becomes +6. `values` is overwritten.
void pack_fp4(float* values, Index pairs, const Rows& to);

// To the E4M3 codes of the same values.
void unpack_fp4(const Rows& from, Index pairs, std::uint8_t* to);

}  // namespace kernvet::cpu
