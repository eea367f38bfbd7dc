// Forward for scores that are just scale · q·k inside a window, and for rows that can be copied in
// whole chunks. K and V have a tile each: one is copied while the other is multiplied.
//
// At D = 128 it has just enough registers, so even the order of its steps may decide a spill.
#include "optimized/cuda/kernels/attention_rows.cuh"

namespace kernvet::cuda::kernels {

template <int kVariant>
struct LeanAttention {
  static constexpr TileShape kTile = kBuiltTiles[kVariant];
  static constexpr int kRows = kTile.queries, kKeys = kTile.keys, kDepth = kTile.depth;

  using Params = AttentionParams;
  static constexpr int kThreads = kWarp * kTile.warps();
  static constexpr int kLeastBlocks = 1;

  using Tile = SharedTile<kTile.shared, kDepth>;
  using Stream = TileStream<kKeys, kThreads, Tile>;
  using Scores = Partition<Instruction<kTile.shared>, kTile.warp_queries, kKeys, Code::unrolled>;

  static KERNVET_DEVICE Stream stream_of(const Unit& unit, const Strided& like_k, int first_key) {
    return {like_k.address(unit.key_offset(like_k, first_key)), like_k.strides[2]};
  }

  static KERNVET_DEVICE void run(const Params& p) {
    const RowTask<kRows, kKeys> task(p);
    if (!task.exists()) return;
    const Unit& unit = task.unit;
    const Tile queries{0}, keys{kRows * Tile::kRowBytes}, values{(kRows + kKeys) * Tile::kRowBytes};
    const Span common = task.common_keys();
    Stream k = stream_of(unit, p.k, task.keys.first), v = stream_of(unit, p.v, task.keys.first);
    RunningRows<kTile.shared, kTile.warp_queries, kDepth, Code::unrolled> rows(task);

    copy_queries<kRows, kThreads>(queries, unit, p.q, p.head_dim, task.first_row);
    k.copy(keys, {unit.used_keys - task.keys.first, p.head_dim});
    // Registers are scarce, so the loop counts the keys that are left, and its bounds do too.
    const auto left_at = [&](int key) { return opaque(unit.used_keys - key); };
    const int end = left_at(task.keys.end);
    const int first_common = left_at(common.first), last_common = left_at(common.end - kKeys);
#pragma unroll 1
    for (int left = left_at(task.keys.first); left > end; left -= kKeys) {
      finish_copies();
      v.copy(values, {left, p.value_dim});
      v.advance(kKeys * p.v.strides[2]);
      Scores scores{rows.sums.first_row};
      scores.template add_product<kDepth>(rows_of(queries), rows_of(keys));
      if (left > first_common || left < last_common) {
        const auto same = task.again();
        hide_outside_windows(scores, same.unit, same.first_row, same.unit.used_keys - left);
      }
      rows.weigh_products(scores, p.scale);
      finish_copies();
      k.advance(kKeys * p.k.strides[2]);
      k.copy(keys, {left - kKeys, p.head_dim});
      rows.rescale_sums();
      rows.sums.add_product(scores, columns_of(values));
    }
    finish_copies();
    rows.template write<kThreads>(task.again(), [] { sync_block(); });
  }

  // Every warp has then also left the other tile.
  static KERNVET_DEVICE void finish_copies() {
    commit_copies();
    wait_copies(0);
    sync_block();
  }
};

void add_attention_lean(KernelTable& table) {
  add_tile_kernels<LeanAttention, Pass::forward, Loop::lean>(table);
}

}  // namespace kernvet::cuda::kernels
