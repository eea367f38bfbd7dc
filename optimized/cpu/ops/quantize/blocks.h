// The vector loops of quantize. A row has `n` elements in runs of `block`, each with its own scale.
#pragma once

#include "optimized/cpu/blocks/convert.h"
#include "reference/spec/quantize.h"

namespace kernvet::cpu {

struct BlockedRow {
  Rows x;  // f32, bf16 or f16, with a stride of 1
  Index n, block;
  Index ahead = 0;  // what lies this many elements on is fetched meanwhile
};

// Raises amax[i] to the largest finite magnitude in block i.
void raise_amax(const BlockedRow& row, float* amax);

// Turns each amax into its scale, by any rule but NVFP4's.
void scales_from_amax(const QuantizeOptions& options, Index count, float* values);

// Rounds x / scale to nearest even. `codes` has a stride of 1.
void encode_fp8(const BlockedRow& row, const float* scales, bool saturate, const Rows& codes);

// x / scale, or with `multiplies`, x · scale.
void apply_scales(const BlockedRow& row, const float* scales, bool multiplies, float* out);

}  // namespace kernvet::cpu
