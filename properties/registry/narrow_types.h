// Files hold MX and NVFP4 tensors in types that a case does not: scales are f32 in a case, and FP4
// codes are pairs.
#pragma once

#include "fixtures/io/tensor_file.h"
#include "properties/op/case.h"

namespace kernvet {

Tensor from_e8m0(const TensorView& bytes);  // f32

// Moves the op's F4 and F8_E8M0 tensors from `foreign` to `tensors`. Throws InvalidInput.
void read_narrow_types(const Op& op, io::TensorFile& file);

void widen_e4m3_scales(Case& call);

}  // namespace kernvet
