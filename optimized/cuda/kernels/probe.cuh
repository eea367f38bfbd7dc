#pragma once

#include "optimized/cuda/blocks/probe.h"
#include "optimized/cuda/kernels/primitives.cuh"

namespace kernvet::cuda::kernels {

// On integers from -3 to 4, whose sums are exact however the tensor cores round.
template <DType kA, DType kB>
KERNVET_DEVICE void probe_mma(Probe& probe, int first_result) {
  const auto operand = [&](DType type, int which) {
    Word bits = probe.inputs[lane_index()][which % 4] >> (which / 4 * 16), word = 0;
    for (int shift = 0; shift < 32; shift += 8 * bytes_of(type), bits >>= 3) {
      const auto value = static_cast<float>(static_cast<int>(bits & 7) - 3);
      word |=
          (type == DType::bf16 ? bits_of(value) >> 16 : Minifloat::of(type).encode(value, false))
          << shift;
    }
    return word;
  };
  const Word a[4] = {operand(kA, 0), operand(kA, 1), operand(kA, 2), operand(kA, 3)};
  float c[4] = {0.5F, 1.5F, 2.5F, lane_index() + 0.5F};
  mma<kA, kB>(c, a, operand(kB, 4), operand(kB, 5));
#pragma unroll
  for (int i = 0; i < 4; ++i) probe.results[lane_index()][first_result + i] = bits_of(c[i]);
}

}  // namespace kernvet::cuda::kernels
