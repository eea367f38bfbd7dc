// What wmma shares with mma.sync.
#pragma once

#include <span>

#include "emulator/ptx/decoder.h"

namespace kernvet::cuda::ptx {

Step& emit_for_whole_warp(Decoder& d, Run run, const std::vector<Operand>& results,
                          std::vector<Operand> sources);

// results = a × b + c, of 16 × 8 sums. b has one or two registers, and a twice as many.
void emit_matrix_product(Decoder& d, const Type& sums, const Type& a_type, const Type& b_type,
                         std::span<const Term> results, std::span<const Term> a,
                         std::span<const Term> b, std::span<const Term> c);

}  // namespace kernvet::cuda::ptx
