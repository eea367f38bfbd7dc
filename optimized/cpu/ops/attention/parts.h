// How backward is cut into tasks. A unit is one KV head of one sequence, and its query tiles are
// split into parts. Sums of d_k and d_v for every part would take too much memory, so `rounds`
// neighbouring parts share one set. They take turns: the keys are dealt in blocks to as many hands,
// and in each round a part works on another hand.
#pragma once

#include <algorithm>

#include "optimized/cpu/ops/attention/tile.h"

namespace kernvet::cpu {

struct Parts {
  static constexpr Index kLeastTiles = 4;  // fewer would not pay for clearing and adding sums
  static constexpr Index kLeastKeysPerRound = 1024;  // nor these for loading the queries again
  static constexpr Index kMostRounds = 8;
  static constexpr Index kBlockKeys = 2 * kTileKeys;

  const AttentionProblem& problem;
  Index units = problem.batch * problem.kv_heads;
  Index tiles = ceil_div(problem.longest_queries * problem.group(), kTileRows);
  Index wanted =
      std::clamp<Index>(tiles / kLeastTiles, 1, ceil_div(kWantedTasks, std::max<Index>(units, 1)));
  Index rounds =
      std::clamp<Index>(reach_of(problem) / kLeastKeysPerRound, 1, std::min(wanted, kMostRounds));
  Index sets = ceil_div(wanted, rounds);  // of sums, in a unit
  Index count = sets * rounds;
  Index tiles_each = ceil_div(tiles, count);
  // A set holds only the keys that its queries' windows can reach.
  Index set_keys = std::min(problem.longest_keys,
                            reach_of(problem) + rounds * tiles_each * kTileRows / problem.group() + 9);
  Index k_stride = round_up(problem.head_dim, kLanePad);
  Index v_stride = round_up(problem.value_dim, kLanePad);

  Index tasks() const { return units * count; }
  // A set is d_k [key][k_stride], then d_v [key][v_stride], from the first of keys_of_set.
  Index set_floats() const { return set_keys * (k_stride + v_stride); }
  Index v_offset() const { return set_keys * k_stride; }
  KeyRange keys_of_set(Index unit, Index set) const {
    return tile_span(unit, set * rounds * tiles_each, rounds * tiles_each).keys(problem);
  }
  RowSpan tile_span(Index unit, Index first, Index tile_count) const {
    const Index group = problem.group();
    return RowSpan::of_tiles(problem, unit / problem.kv_heads, unit % problem.kv_heads * group,
                             group, first, tile_count);
  }

  // Calls visit(range) for each piece of `keys` that the part has in this round.
  template <class Visit>
  void each_block(KeyRange keys, Index part, Index round, const Visit& visit) const {
    if (rounds == 1) return visit(keys);
    for (Index block = keys.first / kBlockKeys; block * kBlockKeys < keys.end; ++block) {
      if (block % rounds != (part + round) % rounds) continue;
      visit(KeyRange{std::max(keys.first, block * kBlockKeys),
                     std::min(keys.end, (block + 1) * kBlockKeys)});
    }
  }
};

}  // namespace kernvet::cpu
