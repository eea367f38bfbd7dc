// The register-blocked product under every CPU kernel. A is broadcast one element at a time, so it
// may have any strides and needs neither packing nor transposing; B and C are read as vectors.
#pragma once

#include "optimized/cpu/blocks/convert.h"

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
  bool fetches_c = false;  // for a C that is not in cache
};

void multiply(const TileProduct& tile);

// A panel's sums start from zero after this much depth, wherever its caller cuts the depth.
inline constexpr Index kSumDepth = 256;

// A panel is B packed as [strip][depth][strip_width()], with zeros up to a multiple of kLanePad.
Index strip_width();

// Up to kMicroRows rows of A times a panel. Rows of C are written up to a multiple of kLanePad.
struct PanelProduct {
  const float* a;
  Index a_stride;
  const float* b;
  float* c;
  Index c_stride;
  Index rows, columns, depth;
  bool accumulate;
  bool in_pairs;  // each word of A and B holds two bf16, neighbours in depth
  Rows upcoming;  // where the next rows of A come from; they are fetched meanwhile
};

void multiply_panel(const PanelProduct& panel);

// Whether this target has the bf16 dot product that `in_pairs` needs. It reads a subnormal as 0.
bool multiplies_pairs();
bool holds_subnormal_bf16(const float* pairs, Index stride, Index rows, Index columns);

// Does `rounds` times a fixed number of independent FMAs in registers, and returns their FLOPs:
// the peak that kernels are measured against.
double fma_burst(Index rounds);

}  // namespace kernvet::cpu
