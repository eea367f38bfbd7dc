// The attention tiles that kernels are built for. A kernel is instantiated from its entry here, and
// a plan names the entry by its index.
#pragma once

#include <algorithm>
#include <array>

#include "optimized/cuda/runtime/views.h"
#include "support/gpu.h"

namespace kernvet::cuda {

enum class Pass { forward, backward };

// The general loop takes every option. The others take only scores that are scale · q·k inside a
// window, from 16-bit rows that are aligned.
enum class Loop { general, lean, warp_specialized };

struct TileShape {
  Pass pass = Pass::forward;
  DType shared = DType::bf16;           // the type of tiles in shared memory
  int depth = 0;                        // both head sizes are padded to this
  int queries = 0, keys = 0;            // BM, BN: of a block
  int warp_queries = 0, warp_keys = 0;  // WM, WN: a warp's part of the scores
  Loop loop = Loop::general;

  bool operator==(const TileShape&) const = default;
  constexpr int score_warps() const { return queries / warp_queries * (keys / warp_keys); }
  // Backward needs enough warps to hold d_k and d_v in 128 registers a thread.
  constexpr int warps() const {
    return std::max(score_warps(),
                    pass == Pass::backward ? keys * depth / 1024 / (keys > 16 ? 2 : 1) : 0);
  }
};

// For each loop, pass, type and depth, the preferred one comes first.
inline constexpr auto kBuiltTiles = [] {
  std::array<TileShape, 46> tiles;
  auto next = tiles.begin();
  for (const DType type : {DType::f16, DType::bf16}) {
    *next++ = {Pass::forward, type, 64, 128, 64, 32, 64};
    *next++ = {Pass::forward, type, 64, 64, 64, 16, 64};
    *next++ = {Pass::forward, type, 128, 128, 32, 32, 32};
    *next++ = {Pass::forward, type, 128, 64, 64, 16, 64};
    *next++ = {Pass::forward, type, 256, 64, 32, 16, 32};
    *next++ = {Pass::backward, type, 64, 64, 128, 32, 32};
    *next++ = {Pass::backward, type, 128, 64, 128, 32, 32};
    *next++ = {Pass::backward, type, 128, 64, 64, 32, 16};
    *next++ = {Pass::backward, type, 256, 32, 64, 16, 16};
    *next++ = {Pass::backward, type, 256, 32, 32, 16, 16};
  }
  *next++ = {Pass::forward, DType::f32, 64, 64, 32, 16, 32};
  *next++ = {Pass::forward, DType::f32, 128, 64, 32, 16, 32};
  *next++ = {Pass::forward, DType::f32, 256, 32, 16, 16, 16};
  *next++ = {Pass::backward, DType::f32, 64, 32, 64, 16, 16};
  *next++ = {Pass::backward, DType::f32, 128, 32, 32, 16, 16};
  *next++ = {Pass::backward, DType::f32, 256, 16, 16, 16, 16};
  for (const DType type : {DType::f16, DType::bf16}) {
    *next++ = {Pass::forward, type, 64, 128, 64, 32, 64, Loop::lean};
    *next++ = {Pass::forward, type, 128, 128, 64, 32, 64, Loop::lean};
    *next++ = {Pass::forward, type, 256, 64, 64, 16, 64, Loop::lean};
    *next++ = {Pass::backward, type, 64, 64, 128, 32, 32, Loop::lean};
    *next++ = {Pass::backward, type, 128, 64, 128, 32, 32, Loop::lean};
    *next++ = {Pass::backward, type, 128, 64, 64, 32, 16, Loop::lean};
    *next++ = {Pass::backward, type, 256, 32, 64, 16, 16, Loop::lean};
    *next++ = {Pass::forward, type, 64, 128, 128, 16, 128, Loop::warp_specialized};
    *next++ = {Pass::forward, type, 128, 128, 128, 16, 128, Loop::warp_specialized};
    *next++ = {Pass::forward, type, 256, 128, 64, 16, 64, Loop::warp_specialized};
  }
  return tiles;
}();

// Byte offsets into a block's shared memory.
struct SharedLayout {
  int q = 0;  // backward: a Q tile and a d_out tile for each stage
  int k = 0;  // forward: a K tile and a V tile for each stage
  int v = 0;
  int p = 0;        // P and dS, and before them the bias
  int keep = 0;     // dropout's bits
  int scratch = 0;  // between warps that share a row; or lse and delta; or mbarriers
  int end = 0;
};

}  // namespace kernvet::cuda
