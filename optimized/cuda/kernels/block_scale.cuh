// From the values of a block to its scale, for both of quantize's paths.
#pragma once

#include "optimized/cuda/blocks/row_params.h"
#include "optimized/cuda/kernels/global_memory.cuh"

namespace kernvet::cuda::kernels {

// An amax counts only finite values.
KERNVET_DEVICE float raised(float amax, float value) {
  return fabsf(value) < kInfinity ? fmaxf(amax, fabsf(value)) : amax;
}

// What an earlier launch found, for the block or in the history.
KERNVET_DEVICE float measured_amax(const QuantizeParams& p, Index block) {
  return p.one_amax ? ldexpf(load_global<float>(p.amax), p.margin)
                    : load_global<float>(p.amax + block);
}

// By any rule but NVFP4's.
KERNVET_DEVICE float scale_by_rule(const QuantizeParams& p, float amax) {
  if (p.mx)
    return fmaxf(float_of(bits_of(amax) & 0x7F800000) / float_of(bits_of(p.largest) & 0x7F800000),
                 0x1p-127F);
  if (amax == 0) return 1;
  const float scale = fmaxf(amax / p.largest, 0x1p-126F);
  // Any fraction bit carries into the exponent.
  return p.power_of_two ? float_of((bits_of(scale) + 0x7FFFFF) & 0xFF800000) : scale;
}

}  // namespace kernvet::cuda::kernels
