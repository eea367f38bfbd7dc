// E2M1, from the OCP Microscaling specification: a sign bit above three bits that count through
// 0, 0.5, 1, 1.5, 2, 3, 4 and 6. It has no Inf and no NaN.
#pragma once

#include <cstdint>

#include "reference/spec/tensor.h"

namespace kernvet::reference {

inline constexpr unsigned kFp4Sign = 8;

enum class Ties : std::uint8_t { to_even, away_from_zero, toward_zero };

double decode_fp4(unsigned code);
// To nearest, saturating. NaN becomes +6, as in CUDA's conversions.
unsigned encode_fp4(double value, Ties ties = Ties::to_even);

// From e2m1 [R,C/2] to e4m3 [R,C], which holds every value. Any other view is returned as it is.
Tensor unpacked(const TensorView& codes);

}  // namespace kernvet::reference
