// Forward for every option, type and stride. attention_rows.cuh has the equations.
#include "optimized/cuda/kernels/attention_rows.cuh"
#include "optimized/cuda/kernels/attention_scores.cuh"

namespace kernvet::cuda::kernels {

template <int kVariant>
class AttentionForward {
  static constexpr TileShape kTile = kBuiltTiles[kVariant];
  static constexpr int kRows = kTile.queries, kKeys = kTile.keys, kDepth = kTile.depth;
  static constexpr int kWarpRows = kTile.warp_queries;

 public:
  using Params = AttentionParams;
  static constexpr int kThreads = kWarp * kTile.warps();
  static constexpr int kLeastBlocks = 1;

  static KERNVET_DEVICE void run(const Params& p) {
    const Task task(p);
    if (task.exists()) AttentionForward(task).attend();
  }

 private:
  using Tile = SharedTile<kTile.shared, kDepth>;
  using Scores = Partition<Instruction<kTile.shared>, kWarpRows, kKeys>;
  using Task = RowTask<kRows, kKeys>;
  using Inputs = ScoreTile<kRows, kKeys, kThreads>;

  explicit KERNVET_DEVICE AttentionForward(const Task& task)
      : p_(task.unit.p), unit_(task.unit), task_(task), rows_(task) {}

  KERNVET_DEVICE void attend() {
    const Tile queries{0};
    const bool has_rows = task_.first_row + rows_.sums.first_row < unit_.rows;
    read_queries<kRows, kThreads>(queries, unit_, p_.q, p_.head_dim, task_.first_row);
#pragma unroll 1
    for (int item = 0; item < slots() - 1; ++item) {
      const int key = task_.keys.first + item / 2 * kKeys;
      request(item % 2 == 1, key, item);
    }
#pragma unroll 1
    for (int key = task_.keys.first; key < task_.keys.end; key += kKeys) {
      const Inputs inputs{unit_, task_.first_row, key};
      Scores scores{rows_.sums.first_row};
      const Tile keys = next_tile(true, key + (p_.stages - 1) * kKeys);
      inputs.stage_inputs();
      if (has_rows) scores.template add_product<kDepth>(rows_of(queries), rows_of(keys));
      const Tile values = next_tile(false, key + p_.stages * kKeys);
      if (!has_rows) continue;
      finish_scores(scores, inputs);
      rows_.weigh(scores);
      rows_.rescale_sums();
      if (p_.dropout) drop(scores, inputs);
      rows_.sums.add_product(scores, columns_of(values));
    }
    wait_copies(0);
    rows_.template write<kThreads>(task_, [] { sync_block(); });
  }

  // K and V tiles take turns in a ring, and every slot but the one in use has a copy in flight.
  KERNVET_DEVICE int slots() const { return 2 * p_.stages; }
  KERNVET_DEVICE Tile ring(int slot) const {
    return {static_cast<SharedAddress>((kRows + slot * kKeys) * Tile::kRowBytes)};
  }
  KERNVET_DEVICE void request(bool values, int key, int slot) const {
    const Strided& from = values ? p_.v : p_.k;
    const int width = values ? p_.value_dim : p_.head_dim;
    if (key < task_.keys.end && p_.block_table) {
      read_paged_keys<kKeys, kThreads>(ring(slot), unit_, from, width, key);
    } else if (key < task_.keys.end) {
      read_keys<kKeys, kThreads>(ring(slot), unit_, from, width, key);
    }
    commit_copies();
  }
  // Waits for the oldest copy, and refills the slot before it, which every warp has now left.
  KERNVET_DEVICE Tile next_tile(bool refill_values, int refill_key) {
    wait_copies(slots() - 2);
    sync_block();
    request(refill_values, refill_key, (slot_ == 0 ? slots() : slot_) - 1);
    const Tile tile = ring(slot_);
    slot_ = slot_ + 1 == slots() ? 0 : slot_ + 1;
    return tile;
  }

  KERNVET_DEVICE void finish_scores(Scores& scores, const Inputs& inputs) const {
    if (inputs.is_plain()) return scores.scale(p_.scale);
#pragma unroll
    for (int slot = 0; slot < Scores::kSlots; ++slot) {
      const int row = scores.row(slot);
      const RowScorer score(unit_, task_.first_row + row);
      scores.each_pair(slot, [&](int column, float& x, float& y) {
        const Pair bias = inputs.bias(row, column);
        x = score(x, bias.x, inputs.first_key + column).value;
        y = score(y, bias.y, inputs.first_key + column + 1).value;
      });
    }
  }

  KERNVET_DEVICE void drop(Scores& weights, const Inputs& inputs) const {
#pragma unroll
    for (int slot = 0; slot < Scores::kSlots; ++slot) {
      const int row = weights.row(slot);
      weights.each_pair(slot, [&](int column, float& x, float& y) {
        const Word kept = inputs.kept(row, column);
        x = (kept & 1) != 0 ? x : 0;
        y = (kept & 2) != 0 ? y : 0;
      });
    }
  }

  const Params& p_;
  const Unit& unit_;
  const Task& task_;
  int slot_ = 0;
  RunningRows<kTile.shared, kWarpRows, kDepth> rows_;
};

void add_attention_forward(KernelTable& table) {
  add_tile_kernels<AttentionForward, Pass::forward, Loop::general>(table);
}

}  // namespace kernvet::cuda::kernels
