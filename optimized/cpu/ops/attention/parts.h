// How backward is cut into tasks. A unit is one KV head of one sequence. By shape alone, its query
// tiles are split into a few sets, each with its own sums of d_k and d_v.
//
// With more threads than sets, each set becomes a pipeline. Its tiles are split into parts and its
// keys into blocks, and part p works on block b in step p + b. Every sum keeps the order that one
// thread would give it, so no bit changes.
#pragma once

#include <algorithm>

#include "optimized/cpu/ops/attention/tile.h"
#include "optimized/cpu/runtime/runtime.h"

namespace kernvet::cpu {

struct Parts {
  static constexpr Index kWantedSets = 16;       // of all units; more would cost memory traffic
  static constexpr Index kLeastTiles = 8;        // fewer would not pay for clearing and adding sums
  static constexpr Index kLeastBlockKeys = 256;  // nor these for loading the queries again

  const AttentionProblem& problem;
  Index units = problem.batch * problem.kv_heads;
  Index tiles = ceil_div(problem.longest_queries * problem.group(), kTileRows);
  Index sets =  // of a unit
      std::clamp<Index>(tiles / kLeastTiles, 1, ceil_div(kWantedSets, std::max<Index>(units, 1)));
  Index set_tiles = ceil_div(tiles, sets);
  Index most_blocks =
      std::max<Index>(std::min(reach_of(problem) / kLeastBlockKeys, 4 * set_tiles), 1);
  Index parts = std::clamp<Index>(ceil_div(threads(), std::max<Index>(units* sets, 1)), 1,
                                  std::max<Index>(std::min(set_tiles, most_blocks), 1));
  Index blocks = parts == 1 ? 1 : std::min(most_blocks, 4 * parts);
  // A set holds only the keys that its queries' windows can reach.
  Index set_keys =
      std::min(problem.longest_keys,
               reach_of(problem) + set_tiles * kTileRows / problem.group() + kTileKeys + 1);
  Index k_stride = round_up(problem.head_dim, kLanePad);
  Index v_stride = round_up(problem.value_dim, kLanePad);

  Index tasks() const { return units * sets * parts; }
  bool is_one_task_a_unit() const { return sets * parts == 1; }
  // A set is d_k [key][k_stride], then d_v [key][v_stride], from the first of keys_of_set.
  Index set_floats() const { return set_keys * (k_stride + v_stride); }
  Index v_offset() const { return set_keys * k_stride; }

  RowSpan tile_span(Index unit, Index first, Index tile_count) const {
    const Index group = problem.group();
    return RowSpan::of_tiles(problem, unit / problem.kv_heads, unit % problem.kv_heads * group,
                             group, first, tile_count);
  }
  // Where a pipeline is possible, tiles of keys lie on one grid, so that no block's end cuts one.
  KeyRange keys_of(const RowSpan& span) const {
    const KeyRange keys = span.keys(problem);
    return {most_blocks > 1 ? keys.first / kTileKeys * kTileKeys : keys.first, keys.end};
  }
  KeyRange keys_of_set(Index unit, Index set) const {
    return keys_of(tile_span(unit, set * set_tiles, set_tiles));
  }
  KeyRange block_of(KeyRange held, Index block) const {
    const Index each = round_up(ceil_div(held.end - held.first, blocks), kTileKeys);
    return {std::min(held.first + block * each, held.end),
            std::min(held.first + (block + 1) * each, held.end)};
  }
};

}  // namespace kernvet::cpu
