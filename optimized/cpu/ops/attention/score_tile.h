// The elementwise steps of attention, on one tile of scores.
//
// A tile is stored transposed, [key][lane], with one query to a lane. A softmax over keys then
// needs no reduction across lanes, and K and V enter their products as they lie in memory.
#pragma once

#include <array>
#include <cstdint>

#include "reference/spec/dtype.h"

namespace kernvet::cpu {

inline constexpr Index kTileRows = 64;  // lanes, and the stride of every tile
inline constexpr Index kTileKeys = 72;  // a multiple of kMicroRows and of Philox's 8 keys

// As in decoding, so few queries would leave most lanes idle. Vectors then run along the channels
// and the keys, and a step takes more keys.
inline constexpr Index kFewRows = 8;
inline constexpr Index kRowKeys = 256, kRowStride = kRowKeys + 16;

template <class T>
using PerLane = std::array<T, kTileRows>;

// What tells one query from another.
struct QueryLanes {
  alignas(64) PerLane<std::int32_t> first_key;  // of its window
  alignas(64) PerLane<std::int32_t> end_key;
  alignas(64) PerLane<std::int32_t> diagonal;  // i + off
  alignas(64) PerLane<float> alibi_slope;
  alignas(64) PerLane<std::uint32_t> row;  // i
  alignas(64) PerLane<std::uint32_t> stream_low;
  alignas(64) PerLane<std::uint32_t> stream_high;
};

struct TileExtent {
  Index first_key;
  Index keys;
  Index lanes;  // a multiple of kLanePad
};

struct ScoreSteps {
  float softcap = 0;           // scores arrive already divided by it
  float* cap_slope = nullptr;  // receives the soft-cap's derivative
  const float* bias = nullptr;
  bool alibi = false;
  bool window = false;
};

// Soft-cap, then bias and ALiBi, then -inf outside each lane's window.
void finish_scores(float* scores, const TileExtent& extent, const QueryLanes& lanes,
                   const ScoreSteps& steps);

struct RunningSoftmax {
  alignas(64) PerLane<float> top;      // the largest score so far
  alignas(64) PerLane<float> total;    // of exp(score - top)
  alignas(64) PerLane<float> rescale;  // what the last step did to earlier weights
};

// Turns scores into exp(score - top), times `dropout` if that is given.
void softmax_step(float* scores, const TileExtent& extent, const float* dropout,
                  RunningSoftmax& running);

// The same for a few queries, whose scores lie as [row][kRowStride], without dropout.
void softmax_row_step(float* scores, Index rows, Index keys, RunningSoftmax& running);

// Multiplies `count` rows of a tile by a factor for each lane.
void scale_lanes(float* tile, Index stride, Index count, Index lanes,
                 const PerLane<float>& factors);

struct SoftmaxGradient {
  const float* lse;    // per lane; finite
  const float* delta;  // per lane
  const float* dropout = nullptr;
  const float* cap_slope = nullptr;
};

// Turns `scores` into p · dropout, and `d_weights` into p · (d_weights · dropout - delta) · slope.
void softmax_gradient(float* scores, float* d_weights, const TileExtent& extent,
                      const SoftmaxGradient& inputs);

// Writes `kept` or 0, by the contract's Philox layout. extent.first_key is a multiple of 8, and the
// tile is written up to the next multiple.
void draw_dropout(float* dropout, const TileExtent& extent, const QueryLanes& lanes,
                  std::uint64_t seed, std::uint32_t threshold, float kept);

}  // namespace kernvet::cpu
