// What the other matrix instructions share with mma.sync.
#pragma once

#include <span>

#include "emulator/isa/decoder.h"
#include "emulator/machine/row_products.h"

namespace kernvet::cuda::ptx {

// One register's 32 lanes, in order, hold an 8 × 8 matrix of 16-bit elements, row by row.
using Matrix8x8 = std::uint16_t[8][8];
void transpose(Matrix8x8& matrix);

inline void take_sync_aligned(Decoder& d) { d.require(d.take("sync") && d.take("aligned")); }
void require_whole_warp(const Warp& warp, Word lanes);  // throws Fault
Step& emit_for_whole_warp(Decoder& d, Run run, const std::vector<Operand>& results,
                          std::vector<Operand> sources);

// Throws NotDecoded if no product has these types.
ProductTypes types_of_product(const Type& sums, const Type& a_type, const Type& b_type);

// Takes the kind of a product with block scales, and their number.
void take_block_scales(Decoder& d, RowTypes& types);

// For a step whose operands are four results, four sums, and then the registers of a and of b.
void pass_on_undefined_sums(const Step& step, Warp& warp, int b_words);

// results = a × b + c, of 16 × 8 sums. b has one or two registers, and a twice as many.
void emit_matrix_product(Decoder& d, const Type& sums, const Type& a_type, const Type& b_type,
                         std::span<const Term> results, std::span<const Term> a,
                         std::span<const Term> b, std::span<const Term> c, bool saturates = false);

}  // namespace kernvet::cuda::ptx
