#include "optimized/cpu/blocks/tile_product.h"

#include <algorithm>

#include "optimized/cpu/runtime/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "optimized/cpu/blocks/tile_product.cpp"
#include <hwy/foreach_target.h>

#include "optimized/cpu/blocks/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kernvet::cpu::HWY_NAMESPACE {
namespace {

// kMicroRows rows of this many vectors, a row of B and one broadcast fill the register file.
constexpr int kMicroVectors = (HWY_ARCH_X86 && kLanes < 16) ? 2 : 4;

template <int kRows, int kVectors>
HWY_INLINE void micro_kernel(const TileProduct& tile, Index row, Index column) {
  const Index row_stride = tile.a_row_stride, depth_stride = tile.a_depth_stride;
  const Index b_stride = tile.b_stride, c_stride = tile.c_stride;
  const float* a = tile.a + row * row_stride;
  const float* b = tile.b + column;
  Floats sums[kRows][kVectors];
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) sums[r][v] = splat(0);
  }
#pragma GCC unroll 2
  for (Index k = tile.depth; k > 0; --k, a += depth_stride, b += b_stride) {
    Floats b_row[kVectors];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) b_row[v] = load(b + v * kLanes);
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const Floats a_element = splat(a[r * row_stride]);
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(a_element, b_row[v], sums[r][v]);
    }
  }
  float* c = tile.c + row * c_stride + column;
  const bool accumulate = tile.accumulate;
  const float* rescale = tile.rescale;
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
    const Floats factor = rescale != nullptr ? load(rescale + column + v * kLanes) : splat(1);
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      float* target = c + r * c_stride + v * kLanes;
      store(accumulate ? hn::MulAdd(load(target), factor, sums[r][v]) : sums[r][v], target);
    }
  }
}

template <int kRows, int kVectors>
HWY_NOINLINE void sweep_rows(const TileProduct& tile, Index row, Index column) {
  for (; row + kRows <= tile.rows; row += kRows) micro_kernel<kRows, kVectors>(tile, row, column);
  if constexpr (kRows > 1) {
    if (row < tile.rows) sweep_rows<kRows - 1, kVectors>(tile, row, column);
  }
}

// Columns outside, so that a strip of B stays in L1 while A streams past it.
template <int kVectors>
void sweep_columns(const TileProduct& tile, Index column) {
  for (; column + kVectors * kLanes <= tile.columns; column += kVectors * kLanes) {
    sweep_rows<kMicroRows, kVectors>(tile, 0, column);
  }
  if constexpr (kVectors > 1) {
    if (column < tile.columns) sweep_columns<kVectors - 1>(tile, column);
  }
}

template <int kColumns>
void dot_rows(const TileProduct& tile, Index column) {
  constexpr Index kRowsAhead = 16;  // A comes from memory, and is read once
  const Index ahead = tile.a_ahead != 0 ? tile.a_ahead : kRowsAhead * tile.a_row_stride;
  for (; column + kColumns <= tile.columns; column += kColumns) {
    const float* b = tile.b + column * tile.b_stride;
    for (Index row = 0; row < tile.rows; ++row) {
      const float* a = tile.a + row * tile.a_row_stride;
      Floats sums[kColumns];
      for (Floats& sum : sums) sum = splat(0);
      for (Index k = 0; k < tile.depth; k += kLanes) {
        prefetch(a + k, ahead);
#pragma GCC unroll 4
        for (int c = 0; c < kColumns; ++c)
          sums[c] = hn::MulAdd(load(a + k), load(b + c * tile.b_stride + k), sums[c]);
      }
#pragma GCC unroll 4
      for (int c = 0; c < kColumns; ++c) tile.c[row * tile.c_stride + column + c] = sum_of(sums[c]);
    }
  }
  if constexpr (kColumns > 1) dot_rows<kColumns / 2>(tile, column);
}

}  // namespace

void multiply_few_simd(const TileProduct& tile) {
  for (Index row = 0; row < tile.rows; ++row)
    std::fill_n(tile.c + row * tile.c_stride, kLanePad, 0.0F);
  dot_rows<4>(tile, 0);
}

void multiply_simd(const TileProduct& tile) { sweep_columns<kMicroVectors>(tile, 0); }

double fma_burst_simd(Index rounds) {
  constexpr int kChains = kMicroRows * kMicroVectors;
  volatile float opaque = 0.5F;
  const Floats factor = splat(opaque);
  Floats chains[kChains];
  for (Floats& chain : chains) chain = splat(opaque);
  for (Index round = 0; round < rounds; ++round) {
#pragma GCC unroll 32
    for (Floats& chain : chains) chain = hn::MulAdd(chain, factor, factor);
  }
  for (const Floats& chain : chains) opaque = opaque + sum_of(chain);
  return 2.0 * kChains * kLanes * static_cast<double>(rounds);
}

}  // namespace kernvet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernvet::cpu {

HWY_EXPORT(multiply_simd);
HWY_EXPORT(multiply_few_simd);
HWY_EXPORT(fma_burst_simd);

void multiply(const TileProduct& tile) { HWY_DYNAMIC_DISPATCH(multiply_simd)(tile); }

void multiply_few(const TileProduct& tile) { HWY_DYNAMIC_DISPATCH(multiply_few_simd)(tile); }

double fma_burst(Index rounds) { return HWY_DYNAMIC_DISPATCH(fma_burst_simd)(rounds); }

}  // namespace kernvet::cpu
#endif
