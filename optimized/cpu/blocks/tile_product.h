// The register-blocked product under every CPU kernel. A is broadcast one element at a time, so it
// may have any strides and needs neither packing nor transposing; B and C are read as vectors.
#pragma once

#include "reference/spec/dtype.h"

namespace kernvet::cpu {

// The rows of A that one pass keeps in registers. Any count works; multiples of this run fastest.
inline constexpr Index kMicroRows = 6;

// C[rows, columns] = A[rows, depth] B[depth, columns], all f32.
struct TileProduct {
  const float* a;
  Index a_row_stride;
  Index a_depth_stride;
  const float* b;
  Index b_stride;
  float* c;
  Index c_stride;
  Index rows;
  Index columns;  // a multiple of kLanePad
  Index depth;
  // Adds to C instead, after multiplying each of its columns by `rescale` if that is given. The
  // product is summed from zero first, which keeps chains of roundings short.
  bool accumulate = false;
  const float* rescale = nullptr;
  Index a_ahead = 0;  // what multiply_few fetches meanwhile, if not the rows that follow
};

void multiply(const TileProduct& tile);

// The same for a few columns, which would leave most lanes idle: B is given as its transpose, and
// vectors run along the depth, a multiple of kLanePad. Writes zeros up to kLanePad columns.
inline constexpr Index kFewColumns = 8;
void multiply_few(const TileProduct& tile);

// Does `rounds` times a fixed number of independent FMAs in registers, and returns their FLOPs:
// the peak that kernels are measured against.
double fma_burst(Index rounds);

}  // namespace kernvet::cpu
