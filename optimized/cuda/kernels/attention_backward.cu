// The second of backward's three kernels. A block owns a tile of keys, and for each tile of rows
// that sees it:
//   p = exp(s - lse)       d_p = d_out vᵀ · dropout       d_s = p · (d_p - delta)
//   d_v += (p · dropout)ᵀ d_out       d_k += scale · d_sᵀ q       d_q += scale · d_s k
// d_k and d_v stay in registers, and d_q is added to f32 sums in global memory. When every block of
// a unit has a copy of those to itself, the order of the additions is fixed.
//
// The lean variants are for scores that are just scale · q·k inside a window, and for rows that can
// be copied in whole chunks. They copy each row's lse and delta ahead, with its q.
#include "optimized/cuda/kernels/attention_scores.cuh"
#include "optimized/cuda/kernels/partition.cuh"

namespace kernvet::cuda::kernels {

template <int kVariant>
class AttentionBackward {
  static constexpr TileShape kTile = kBuiltTiles[kVariant];
  static constexpr int kRows = kTile.queries, kKeys = kTile.keys, kDepth = kTile.depth;
  static constexpr int kWarps = kTile.warps(), kScoreWarps = kTile.score_warps();
  static constexpr int kWarpRows = kTile.warp_queries, kWarpKeys = kTile.warp_keys;
  static constexpr bool kLean = kTile.loop == Loop::lean;
  static constexpr Code kCode = kLean ? Code::unrolled : Code::compact;

 public:
  using Params = AttentionParams;
  static constexpr int kThreads = kWarp * kWarps;
  static constexpr int kLeastBlocks = 1;

  static KERNVET_DEVICE void run(const Params& p) {
    const Unit unit(p, block_index() / p.splits);
    const int split = block_index() % p.splits;
#pragma unroll 1
    for (int key = split * kKeys; key < unit.keys; key += p.splits * kKeys)
      AttentionBackward(unit, key, p.sum_copies > 1 ? split : 0).sum_rows();
  }

 private:
  using Step = Instruction<kTile.shared>;
  using Tile = SharedTile<kTile.shared, kDepth>;
  using WeightTile = SharedTile<kTile.shared, kKeys>;
  using Scores = Partition<Step, kWarpRows, kWarpKeys, kCode>;
  using Inputs = ScoreTile<kRows, kKeys, kThreads>;

  // All the warps, over a result of kHeight rows by kDepth.
  template <int kHeight>
  struct Grid {
    static constexpr int kPartRows =
        std::min(kWarpRows == 16 && kHeight <= kWarps * 8 ? 16 : 32, kHeight);
    static constexpr int kDown = kHeight / kPartRows, kPartColumns = kDepth / (kWarps / kDown);
    static KERNVET_DEVICE int first_row() { return (warp_index() & (kDown - 1)) * kPartRows; }
    static KERNVET_DEVICE int first_column() { return warp_index() / kDown * kPartColumns; }
  };
  using KeySums = Partition<Step, Grid<kKeys>::kPartRows, Grid<kKeys>::kPartColumns, kCode>;

  KERNVET_DEVICE AttentionBackward(const Unit& unit, int first_key, int copy)
      : p_(unit.p),
        unit_(unit),
        first_key_(first_key),
        copy_(copy),
        d_k_{Grid<kKeys>::first_row(), Grid<kKeys>::first_column()},
        d_v_{d_k_.first_row, d_k_.first_column} {}

  KERNVET_DEVICE Tile queries(int stage) const {
    return {static_cast<Word>(2 * stage * kRows * Tile::kRowBytes)};
  }
  KERNVET_DEVICE Tile d_out(int stage) const {
    return {queries(stage).base + kRows * Tile::kRowBytes};
  }
  KERNVET_DEVICE Tile keys() const { return queries(p_.stages); }
  KERNVET_DEVICE Tile values() const { return {keys().base + kKeys * Tile::kRowBytes}; }
  KERNVET_DEVICE WeightTile weights() const { return {values().base + kKeys * Tile::kRowBytes}; }
  KERNVET_DEVICE WeightTile d_scores() const {
    return {weights().base + kRows * WeightTile::kRowBytes};
  }

  KERNVET_DEVICE SharedAddress row_pair(int stage, int row) const {
    return p_.shared.scratch + (stage * kRows + row) * sizeof(Pair);
  }

  KERNVET_DEVICE void request_rows(int first, int stage) const {
    if constexpr (kLean) {
      copy_queries<kRows, kThreads>(queries(stage), unit_, p_.q, p_.head_dim, first);
      copy_queries<kRows, kThreads>(d_out(stage), unit_, p_.d_out, p_.value_dim, first);
      // Rows past the last get zeros throughout, and so add nothing.
      if (const int row = 2 * thread_index(); row < kRows) {
        copy_async(row_pair(stage, row), p_.row_pairs + 2 * unit_.workspace_row(first + row),
                   smaller(larger(unit_.rows - first - row, 0), 2) * sizeof(Pair));
      }
    } else {
      read_queries<kRows, kThreads>(queries(stage), unit_, p_.q, p_.head_dim, first);
      read_queries<kRows, kThreads>(d_out(stage), unit_, p_.d_out, p_.value_dim, first);
    }
  }

  KERNVET_DEVICE void sum_rows() {
    const Span seen = unit_.rows_that_see({first_key_, first_key_ + kKeys});
    const int first = seen.first & -16, end = seen.first < seen.end ? seen.end : 0;
    if (first < end) {
      read_keys<kKeys, kThreads>(keys(), unit_, p_.k, p_.head_dim, first_key_);
      read_keys<kKeys, kThreads>(values(), unit_, p_.v, p_.value_dim, first_key_);
    }
    // With two stages, each round requests the next one's rows, and an extra round comes first.
    const int ahead = p_.stages - 1;
    int stage = 0;
#pragma unroll 1
    for (int row = first - ahead * kRows; row < end; row += kRows, stage ^= ahead) {
      wait_copies(0);
      sync_block();
      if (const int wanted = row + ahead * kRows; wanted < end) request_rows(wanted, stage ^ ahead);
      commit_copies();
      if (ahead == 0) {
        wait_copies(0);
        sync_block();
      }
      if (row >= first) add_rows(row, stage);
    }
    sync_block();
    d_k_.scale(p_.scale);
    d_v_.scale(p_.kept);
    write_keys(d_k_, p_.d_k, p_.head_dim);
    write_keys(d_v_, p_.d_v, p_.value_dim);
  }

  KERNVET_DEVICE void add_rows(int first_row, int stage) {
    const Inputs inputs{unit_, first_row, first_key_};
    constexpr int kDown = kRows / kWarpRows;
    Scores s{(warp_index() & (kDown - 1)) * kWarpRows, warp_index() / kDown * kWarpKeys};
    if constexpr (kLean) {
      store_lean_weights(s, inputs, stage);
    } else {
      store_weights(s, inputs, stage);
    }
    sync_block();
    d_v_.template add_product<kRows>(columns_of(weights()), columns_of(d_out(stage)));
    if (p_.d_q) add_to_d_q(first_row);
    d_k_.template add_product<kRows>(columns_of(d_scores()), columns_of(queries(stage)));
  }

  // Both leave p and d_s in shared memory. This takes d_s in pieces of 16 rows, to spare registers.
  KERNVET_DEVICE void store_lean_weights(Scores& s, const Inputs& inputs, int stage) const {
    static_assert(kScoreWarps == kWarps);
    s.template add_product<kDepth>(rows_of(queries(stage)), rows_of(keys()));
    if (!inputs.is_inside_windows()) hide_outside_windows(s, unit_, inputs.first_row, first_key_);
#pragma unroll
    for (int m = 0; m < kWarpRows / 16; ++m) {
      auto p = s.sixteen_rows(m);
      decltype(p) d_s{p.first_row, p.first_column};
      d_s.template add_product<kDepth>(rows_of(d_out(stage)), rows_of(values()));
      differentiate_plain(p, d_s, [&](int row) { return load_shared<Pair>(row_pair(stage, row)); });
      p.store(weights());
      d_s.store(d_scores());
    }
  }

  KERNVET_DEVICE void store_weights(Scores& s, const Inputs& inputs, int stage) const {
    const bool scoring = kScoreWarps == kWarps || warp_index() < kScoreWarps;
    Scores d_s{s.first_row, s.first_column};
    inputs.stage_inputs();
    if (scoring) {
      s.template add_product<kDepth>(rows_of(queries(stage)), rows_of(keys()));
      d_s.template add_product<kDepth>(rows_of(d_out(stage)), rows_of(values()));
    }
    if (inputs.has_bias() || p_.dropout) sync_block();
    if (scoring && inputs.is_plain() && !p_.dropout) {
      differentiate_plain(s, d_s, [&](int row) { return lse_and_delta(inputs.first_row + row); });
    } else if (scoring) {
      differentiate(s, d_s, inputs);
    }
    if (inputs.has_bias()) sync_block();  // P and dS take the bias's place
    if (scoring) {
      s.store(weights());
      d_s.store(d_scores());
    }
  }

  // An lse of +inf makes p = 0.
  KERNVET_DEVICE Pair lse_and_delta(int row) const {
    if (row >= unit_.rows) return {kInfinity, 0};
    return load_global<Pair>(p_.row_pairs + 2 * unit_.workspace_row(row));
  }

  // Both turn q·k into p · keep, and d_out·v into the gradient of scale · q·k.
  template <class Piece, class PairOfRow>
  KERNVET_DEVICE void differentiate_plain(Piece& s, Piece& d_s, const PairOfRow& pair_of) const {
#pragma unroll
    for (int slot = 0; slot < Piece::kSlots; ++slot) {
      const Pair row = pair_of(s.row(slot));
      s.each_pair(slot, d_s, [&](int, float* weight, float* gradient) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          weight[i] = exp_approx(weight[i] * p_.scale - row.x);
          gradient[i] = weight[i] * (gradient[i] - row.y);
        }
      });
    }
  }

  KERNVET_DEVICE void differentiate(Scores& s, Scores& d_s, const Inputs& inputs) const {
#pragma unroll
    for (int slot = 0; slot < Scores::kSlots; ++slot) {
      const int tile_row = s.row(slot), row = inputs.first_row + tile_row;
      const Pair statistics = lse_and_delta(row);
      const RowScorer scorer(unit_, row);
      const Index bias_row = unit_.score_offset(p_.bias_sums, row, 0);
      s.each_pair(slot, d_s, [&](int column, float* weight, float* gradient) {
        const Pair bias = inputs.bias(tile_row, column);
        const Word kept = p_.dropout ? inputs.kept(tile_row, column) : 3;
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const int key = first_key_ + column + i;
          const Score score = scorer(weight[i], i == 0 ? bias.x : bias.y, key);
          const float p = exp_approx(score.value - statistics.x);
          const bool keep = (kept >> i & 1) != 0;
          const float d_score = p * ((keep ? gradient[i] * p_.kept : 0) - statistics.y);
          if (p_.bias_sums && p != 0) {
            const Index at = bias_row + key * p_.bias_sums.strides[3];
            atomic_add(reinterpret_cast<float*>(p_.bias_sums.data) + at, d_score);
          }
          weight[i] = keep ? p : 0;
          gradient[i] = d_score * score.cap_slope;
        }
      });
    }
  }

  KERNVET_DEVICE void add_to_d_q(int first_row) const {
    using Own = Grid<kRows>;
    constexpr int kColumns = std::min(int{Own::kPartColumns}, kDepth > 128 ? 16 : 32);
#pragma unroll 1
    for (int done = 0; done < Own::kPartColumns; done += kColumns) {
      Partition<Step, Own::kPartRows, kColumns, kCode> d_q{Own::first_row(),
                                                           Own::first_column() + done};
      const int row = first_row + d_q.first_row;
      if (d_q.first_column >= p_.head_dim || row >= unit_.rows) return;
      d_q.template add_product<kKeys>(rows_of(d_scores()), columns_of(keys()));
      // In fragment order, a lane's sums are 32 floats apart. The workspace has whole fragments.
      float* own = p_.row_sums + unit_.workspace_row(row, copy_) * kDepth +
                   fragment_offset(0, d_q.first_column, kDepth) + unhoisted_lane_index();
#pragma unroll
      for (int m = 0; m < Own::kPartRows / 16; ++m) {
        if (row + 16 * m >= unit_.rows) break;
#pragma unroll
        for (int i = 0; i < kColumns / 2; ++i)
          atomic_add(own + 16 * m * kDepth + kWarp * i, d_q.sums[m][i / 4][i % 4]);
      }
    }
  }

  KERNVET_DEVICE void write_keys(KeySums& sums, const Strided& to, int width) const {
    if (!to) return;
    const SharedTile<DType::f32, kDepth> result{0};
    sums.store(result);
    sync_block();
    drain_rows<kKeys, kThreads>(
        result, {unit_.keys - first_key_, width}, [&](int key, int column, const Values<4>& run) {
          run.store(to, {unit_.key_offset(to, first_key_ + key), to.strides[3], column, width});
        });
    sync_block();
  }

  const Params& p_;
  const Unit& unit_;
  int first_key_, copy_;
  KeySums d_k_, d_v_;
};

void add_attention_backward(KernelTable& table) {
  add_tile_kernels<AttentionBackward, Pass::backward, Loop::general>(table);
  add_tile_kernels<AttentionBackward, Pass::backward, Loop::lean>(table);
}

}  // namespace kernvet::cuda::kernels
