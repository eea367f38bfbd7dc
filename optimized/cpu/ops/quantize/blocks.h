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

// Turns each amax into its scale. `gain` is NVFP4's 2688 / amax, and only that rule reads it.
void scales_from_amax(const QuantizeOptions& options, float gain, Index count, float* values);

// Turns each of NVFP4's scales into what the elements of its block are multiplied by.
void multipliers_from_scales(float gain, Index count, float* values);

struct Encoding {
  bool saturate;            // FP4 always does
  bool multiplies = false;  // x · scale in place of x / scale; only for FP4
};

// Rounds x / scale to nearest even. `codes` are FP8 or FP4, with a stride of 1.
void encode_row(const BlockedRow& row, const float* scales, Encoding how, const Rows& codes);

}  // namespace kernvet::cpu
