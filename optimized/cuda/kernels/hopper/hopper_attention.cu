// Warp-specialized forward; attention_rows.cuh has the equations. One thread of the producer
// warpgroup has TMA fill the rings of K and V. Each consumer warpgroup owns 64 rows, and works out
// a tile's softmax while the tensor cores add the values of the tile before it.
#include "optimized/cuda/kernels/attention_rows.cuh"
#include "optimized/cuda/kernels/hopper/tiles.cuh"

namespace kernvet::cuda::kernels {

template <int kVariant>
class HopperAttention {
  static constexpr TileShape kTile = kBuiltTiles[kVariant];
  static constexpr DType kType = kTile.shared;
  static constexpr int kRows = kTile.queries, kKeys = kTile.keys, kDepth = kTile.depth;
  static constexpr int kConsumers = kWarp * kTile.warps();  // threads; they come first
  static constexpr int kProducerRegisters = 24, kConsumerRegisters = 240;

 public:
  using Params = HopperAttentionParams;
  static constexpr int kThreads = kConsumers + kWarpgroupThreads;
  static constexpr int kLeastBlocks = 1;

  static KERNVET_DEVICE void run(const Params& p) {
    HopperAttention block(p);
    if (!block.task_.exists()) return;
    if (thread_index() == 0) {
      block.keys_.initialize(kTile.warps());
      block.values_.initialize(kTile.warps());
      publish_shared();
    }
    sync_block();
    if (warpgroup_index() * kWarpgroupThreads == kConsumers) {
      keep_registers<kProducerRegisters>();
      if (thread_index() == kConsumers) block.produce();
    } else {
      take_registers<kConsumerRegisters>();
      block.consume();
    }
  }

 private:
  using Tile = PanelTile<kType, kKeys, kDepth>;
  using Ring = TileRing<Tile>;
  using Scores = WarpSums<kType, kKeys>;
  using Rows = RunningRows<kType, 16, kDepth>;

  explicit KERNVET_DEVICE HopperAttention(const Params& p)
      : p_(p),
        task_(p),
        keys_(p.shared.k, p.shared.scratch, p.stages),
        values_(p.shared.v, p.shared.scratch + p.stages * Ring::kMbarrierBytes, p.stages) {}

  static KERNVET_DEVICE int warpgroup_index() {
    return same_in_warp(thread_index() / kWarpgroupThreads);
  }
  static KERNVET_DEVICE void sync_consumers() { sync_some<1, kConsumers>(); }

  KERNVET_DEVICE void produce() {
    const Unit& unit = task_.unit;
    const auto request = [&](Ring& ring, const HeadMap& of, int key) {
      ring.produce(of.map, unit.first_key + key, unit.kv_head * of.head_step,
                   unit.b * of.batch_step);
    };
#pragma unroll 1
    for (int key = task_.keys.first; key < task_.keys.end; key += kKeys) {
      request(keys_, p_.k_map, key);
      request(values_, p_.v_map, key);
    }
  }

  KERNVET_DEVICE void consume() {
    Rows rows(task_);
    if (task_.keys.first < task_.keys.end) add_all_keys(rows);
    rows.template write<kConsumers>(task_.again(), [] { sync_consumers(); });
  }

  KERNVET_DEVICE void add_all_keys(Rows& rows) {
    // The rows of a GQA group are no box, so the consumers read them themselves.
    const PanelTile<kType, kRows, kDepth> queries{0};
    read_queries<kRows, kConsumers>(queries, task_.unit, p_.q, p_.head_dim, task_.first_row);
    commit_copies();
    wait_copies(0);
    publish_shared();
    sync_consumers();

    const int first_row = 64 * warpgroup_index();
    const Span common = task_.common_keys();
    Scores scores{rows.sums.first_row};
    RoundedSums<kType, kKeys> weights;
    const auto weigh = [&](int key) {
      keys_.release();
      if (key < common.first || key + kKeys > common.end)
        hide_outside_windows(scores, task_.unit, task_.first_row, key);
      rows.weigh_products(scores, p_.scale);
    };

    int key = task_.keys.first;
    start_setting(scores, queries, first_row, keys_.wait());
    finish<0>(scores);
    weigh(key);
    weights.take(scores);
#pragma unroll 1
    while (key + kKeys < task_.keys.end) {
      key += kKeys;
      start_setting(scores, queries, first_row, keys_.wait());
      start_adding(rows.sums, weights, values_.wait());
      finish<1>(scores);
      weigh(key);
      finish<0>(rows.sums);
      values_.release();
      rows.rescale_sums();
      weights.take(scores);
    }
    start_adding(rows.sums, weights, without_unused_keys(values_.wait(), key));
    finish<0>(rows.sums);
  }

  // TMA also brings the padding, or the next sequence. A weight of 0 would not hide a NaN there.
  KERNVET_DEVICE Tile without_unused_keys(Tile values, int first_key) const {
    constexpr int kAcross = Tile::kRowBytes / kChunkBytes;
    const Unit& unit = task_.unit;
    const int used = unit.used_keys - first_key;
    if (used >= kKeys || unit.first_key + unit.used_keys == p_.key_rows) return values;
    for (int i = used * kAcross + thread_index(); i < kKeys * kAcross; i += kConsumers)
      store_shared(values.at(i / kAcross, i % kAcross * Tile::kChunkColumns), Chunk{});
    publish_shared();
    sync_consumers();
    return values;
  }

  const Params& p_;
  RowTask<kRows, kKeys> task_;
  Ring keys_, values_;
};

void add_hopper_attention(KernelTable& table) {
  add_tile_kernels<HopperAttention, Pass::forward, Loop::warp_specialized>(table);
}

}  // namespace kernvet::cuda::kernels
