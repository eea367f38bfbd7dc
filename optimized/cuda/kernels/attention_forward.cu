// A block owns a tile of rows, and a warp some of them, whole. For each tile of keys:
//   s = scores     top' = max(top, max s)     rescale = exp(top - top')     w = exp(s - top')
//   total = total · rescale + Σ w             sums = sums · rescale + (w · keep) v
// and at the end out = sums / total, lse = top + ln total. A sink is a first key with no value.
// With split keys, each block leaves (top, total, sums) for attention_combine.
#include <utility>

#include "optimized/cuda/kernels/attention_scores.cuh"
#include "optimized/cuda/kernels/partition.cuh"

namespace kernvet::cuda::KERNVET_TARGET {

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
    const int task = block_index() / p.splits;
    const Unit unit(p, task / p.tiles);
    // Late rows first: under a causal mask they have the most work.
    const int first_row = (p.tiles - 1 - task % p.tiles) * kRows;
    if (first_row < unit.rows) AttentionForward(unit, first_row, block_index() % p.splits).attend();
  }

 private:
  using Tile = SharedTile<kTile.shared, kDepth>;
  using Scores = Partition<Instruction<kTile.shared>, kWarpRows, kKeys>;
  using Sums = Partition<Instruction<kTile.shared>, kWarpRows, kDepth>;
  using Inputs = ScoreTile<kRows, kKeys, kThreads>;

  KERNVET_DEVICE AttentionForward(const Unit& unit, int first_row, int split)
      : p_(unit.p),
        unit_(unit),
        first_row_(first_row),
        split_(split),
        sums_{warp_index() * kWarpRows} {
    // Only the key tiles that some row's window reaches.
    const int first = unit.window(first_row).first / kKeys;
    const int end =
        (unit.window(smaller(first_row + kRows, unit.rows) - 1).end + kKeys - 1) / kKeys;
    const int each = (larger(end - first, 0) + p_.splits - 1) / p_.splits;
    keys_ = {(first + split * each) * kKeys, smaller(first + (split + 1) * each, end) * kKeys};
#pragma unroll
    for (int slot = 0; slot < Sums::kSlots; ++slot) {
      top_[slot] =
          p_.sinks && split == 0
              ? load_real(p_.sinks, p_.sinks.offset(unit.head(first_row + sums_.row(slot))))
              : -kInfinity;
      total_[slot] = top_[slot] > -kInfinity && fragment_column() == 0 ? 1 : 0;
    }
  }

  KERNVET_DEVICE void attend() {
    const Tile queries{0};
    const bool has_rows = first_row_ + sums_.first_row < unit_.rows;
    read_queries<kRows, kThreads>(queries, unit_, p_.q, p_.head_dim, first_row_);
#pragma unroll 1
    for (int item = 0; item < slots() - 1; ++item) {
      const int key = keys_.first + item / 2 * kKeys;
      request(item % 2 == 1, key, item);
    }
#pragma unroll 1
    for (int key = keys_.first; key < keys_.end; key += kKeys) {
      const Inputs inputs{unit_, first_row_, key};
      Scores scores{sums_.first_row};
      const Tile keys = next_tile(true, key + (p_.stages - 1) * kKeys);
      inputs.stage_inputs();
      if (has_rows) scores.template add_product<kDepth>(rows_of(queries), rows_of(keys));
      const Tile values = next_tile(false, key + p_.stages * kKeys);
      if (!has_rows) continue;
      finish_scores(scores, inputs);
      softmax_step(scores);
      if (p_.dropout) drop(scores, inputs);
      sums_.add_product(scores, columns_of(values));
    }
    wait_copies(0);
    sync_block();
    write_results();
  }

  // K and V tiles take turns in a ring, and every slot but the one in use has a copy in flight.
  KERNVET_DEVICE int slots() const { return 2 * p_.stages; }
  KERNVET_DEVICE Tile ring(int slot) const {
    return {static_cast<SharedAddress>((kRows + slot * kKeys) * Tile::kRowBytes)};
  }
  KERNVET_DEVICE void request(bool values, int key, int slot) const {
    const Strided& from = values ? p_.v : p_.k;
    const int width = values ? p_.value_dim : p_.head_dim;
    if (key < keys_.end && p_.block_table) {
      read_paged_keys<kKeys, kThreads>(ring(slot), unit_, from, width, key);
    } else if (key < keys_.end) {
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
      const RowScorer score(unit_, first_row_ + row);
      scores.each_pair(slot, [&](int column, float& x, float& y) {
        const Pair bias = inputs.bias(row, column);
        x = score(x, bias.x, inputs.first_key + column).value;
        y = score(y, bias.y, inputs.first_key + column + 1).value;
      });
    }
  }

  KERNVET_DEVICE void softmax_step(Scores& scores) {
#pragma unroll
    for (int slot = 0; slot < Scores::kSlots; ++slot) {
      float top = top_[slot];
      scores.each_pair(slot, [&](int, float x, float y) { top = fmaxf(top, fmaxf(x, y)); });
      top = reduce(top, 4, Max());
      const float base = top == -kInfinity ? 0 : top;  // or an empty row would get -inf - -inf
      const float rescale = exp_approx(top_[slot] - base);
      top_[slot] = top;
      total_[slot] *= rescale;
      sums_.scale_row(slot, rescale);
      scores.each_pair(slot, [&](int, float& x, float& y) {
        x = exp_approx(x - base);
        y = exp_approx(y - base);
        total_[slot] += x + y;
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

  KERNVET_DEVICE void write_results() {
    const bool whole = p_.splits == 1;
    const float common = p_.kept * unit_.head_scale(p_.v_scale, unit_.kv_head);
#pragma unroll
    for (int slot = 0; slot < Sums::kSlots; ++slot) {
      const int row = first_row_ + sums_.row(slot);
      const float total = reduce(total_[slot], 4, Sum());
      sums_.scale_row(slot, !whole ? common : total == 0 ? 0 : common / total);
      if (row >= unit_.rows || fragment_column() != 0) continue;
      if (!whole) {
        store_global(p_.row_pairs + 2 * unit_.workspace_row(row, split_), Pair{top_[slot], total});
      } else if (p_.lse) {
        store_real(p_.lse, unit_.row_offset(p_.lse, row), top_[slot] + logf(total));
      }
    }
    const SharedTile<DType::f32, kDepth> result{0};
    sums_.store(result);
    sync_block();
    drain_rows<kRows, kThreads>(
        result, {unit_.rows - first_row_, p_.value_dim},
        [&](int r, int column, const Values<4>& values) {
          const int row = first_row_ + r;
          if (whole)
            return values.store(
                p_.out, {unit_.row_offset(p_.out, row), p_.out.strides[3], column, p_.value_dim});
          values.store({reinterpret_cast<char*>(p_.row_sums), DType::f32, true},
                       {unit_.workspace_row(row, split_) * kDepth, 1, column, kDepth});
        });
  }

  const Params& p_;
  const Unit& unit_;
  int first_row_, split_;
  int slot_ = 0;
  Span keys_;
  Sums sums_;
  float top_[Sums::kSlots];
  float total_[Sums::kSlots];  // this thread's share of each row's
};

template <int kVariant = 0>
void add_forward_from(KernelTable& table) {
  if constexpr (kBuiltTiles[kVariant].pass == Pass::forward)
    add_kernel<AttentionForward<kVariant>>(table, "attention_forward", kVariant);
  if constexpr (kVariant + 1 < kBuiltTiles.size()) add_forward_from<kVariant + 1>(table);
}

void add_attention_forward(KernelTable& table) { add_forward_from(table); }

}  // namespace kernvet::cuda::KERNVET_TARGET
