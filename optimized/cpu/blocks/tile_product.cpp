#include "optimized/cpu/blocks/tile_product.h"

#include <algorithm>
#include <cstring>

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

constexpr Index kStrip = std::max(kLanePad, kMicroVectors* kLanes);
constexpr Index kFetchEvery = 16;  // steps of the depth

// Walks along the next kMicroRows rows of A, at a pace that ends with the panel. Sizes are bytes.
struct NextRows {
  const std::byte* first;
  Index stride, step;

  HWY_INLINE void fetch() {
#pragma GCC unroll 8
    for (int r = 0; r < kMicroRows; ++r) __builtin_prefetch(first + r * stride, 0, 2);
    first += step;
  }
};

template <int kRows, int kVectors, bool kFetches = false, bool kPairs = false>
HWY_INLINE void micro_kernel(const TileProduct& tile, Index row, Index column,
                             NextRows* next = nullptr) {
  const Index row_stride = tile.a_row_stride, depth_stride = tile.a_depth_stride;
  const Index b_stride = tile.b_stride, c_stride = tile.c_stride;
  const float* a = tile.a + row * row_stride;
  const float* b = tile.b + column;
  float* c = tile.c + row * c_stride + column;
  Floats sums[kRows][kVectors];
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) sums[r][v] = splat(0);
  }
  if (kFetches || tile.fetches_c) {
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i)
      prefetch(c, i / kVectors * c_stride + i % kVectors * kLanes);
  }
  const auto add_steps = [&](Index steps) HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (; steps > 0; --steps, a += depth_stride, b += b_stride) {
      Floats b_row[kVectors];
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) b_row[v] = load(b + v * kLanes);
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        const Floats a_element = splat(a[r * row_stride]);
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v)
          sums[r][v] = add_product<kPairs>(a_element, b_row[v], sums[r][v]);
      }
    }
  };
  Index left = tile.depth;
  if constexpr (kFetches) {
    for (; left >= kFetchEvery; left -= kFetchEvery) {
      next->fetch();
      add_steps(kFetchEvery);
    }
  }
  add_steps(left);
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

template <int kRows, int kVectors, bool kPairs>
HWY_INLINE void sweep_strip(const TileProduct& tile, NextRows& next) {
  if constexpr (kVectors > 1) {
    if (tile.columns <= (kVectors - 1) * kLanes)
      return sweep_strip<kRows, kVectors - 1, kPairs>(tile, next);
  }
  micro_kernel<kRows, kVectors, true, kPairs>(tile, 0, 0, &next);
}

// Rows outside, so that A stays in L1 while the strips of B stream past it.
template <int kRows, bool kPairs>
HWY_NOINLINE void sweep_panel(const PanelProduct& panel) {
  if constexpr (kRows > 1) {
    if (panel.rows < kRows) return sweep_panel<kRows - 1, kPairs>(panel);
  }
  const Index strips = ceil_div(panel.columns, kMicroVectors * kLanes);
  NextRows next{panel.upcoming.data, panel.upcoming.row_stride * panel.upcoming.element_size,
                ceil_div(kFetchEvery * panel.upcoming.element_size, strips)};
  for (Index first = 0; first == 0 || first < panel.depth; first += kSumDepth) {
    for (Index column = 0; column < panel.columns; column += kMicroVectors * kLanes) {
      const Index within = column % kStrip;
      sweep_strip<kRows, kMicroVectors, kPairs>(
          {.a = panel.a + first,
           .a_row_stride = panel.a_stride,
           .a_depth_stride = 1,
           .b = panel.b + (column - within) * panel.depth + first * kStrip + within,
           .b_stride = kStrip,
           .c = panel.c + column,
           .c_stride = panel.c_stride,
           .columns = panel.columns - column,
           .depth = std::min(kSumDepth, panel.depth - first),
           .accumulate = panel.accumulate || first > 0},
          next);
    }
  }
}

}  // namespace

Index strip_width_simd() { return kStrip; }

void multiply_panel_simd(const PanelProduct& panel) {
  if (kHasPairs && panel.in_pairs) return sweep_panel<kMicroRows, kHasPairs>(panel);
  sweep_panel<kMicroRows, false>(panel);
}

bool multiplies_pairs_simd() {
#if HWY_ARCH_X86
  return kHasPairs && __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

bool holds_subnormal_bf16_simd(const float* pairs, Index stride, Index rows, Index columns) {
  // Without its sign, and less 1, a zero becomes the largest code and a subnormal one of the least.
  std::uint16_t least = 0xFFFF;
  for (Index r = 0; r < rows; ++r) {
    const auto* codes = reinterpret_cast<const unsigned char*>(pairs + r * stride);
    for (Index c = 0; c < 2 * columns; ++c) {
      std::uint16_t code = 0;
      std::memcpy(&code, codes + 2 * c, 2);
      least = std::min<std::uint16_t>(least, 2 * code - 1);
    }
  }
  return least < 0xFF;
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
HWY_EXPORT(multiply_panel_simd);
HWY_EXPORT(strip_width_simd);
HWY_EXPORT(multiplies_pairs_simd);
HWY_EXPORT(holds_subnormal_bf16_simd);
HWY_EXPORT(fma_burst_simd);

void multiply(const TileProduct& tile) { HWY_DYNAMIC_DISPATCH(multiply_simd)(tile); }

void multiply_panel(const PanelProduct& panel) { HWY_DYNAMIC_DISPATCH(multiply_panel_simd)(panel); }

Index strip_width() { return HWY_DYNAMIC_DISPATCH(strip_width_simd)(); }

bool multiplies_pairs() { return HWY_DYNAMIC_DISPATCH(multiplies_pairs_simd)(); }

bool holds_subnormal_bf16(const float* pairs, Index stride, Index rows, Index columns) {
  return HWY_DYNAMIC_DISPATCH(holds_subnormal_bf16_simd)(pairs, stride, rows, columns);
}

double fma_burst(Index rounds) { return HWY_DYNAMIC_DISPATCH(fma_burst_simd)(rounds); }

}  // namespace kernvet::cpu
#endif
