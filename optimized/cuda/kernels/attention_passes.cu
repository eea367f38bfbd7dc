// The small kernels before and after attention's two main ones.
#include "optimized/cuda/kernels/attention_scores.cuh"

namespace kernvet::cuda::kernels {

struct AttentionPass {
  using Params = AttentionParams;
  static constexpr int kThreads = kPassThreads;
};

// Eight threads to a row; each takes every eighth run of 8 columns.
struct RowTeam {
  static constexpr int kSize = 8, kRows = kPassThreads / kSize;
  const Unit unit;
  const int row, member;

  explicit KERNVET_DEVICE RowTeam(const AttentionParams& p, int blocks_each)
      : unit(p, block_index() / blocks_each),
        row(block_index() % blocks_each * kRows + thread_index() / kSize),
        member(thread_index() % kSize) {}
  explicit KERNVET_DEVICE RowTeam(const AttentionParams& p)
      : RowTeam(p, (p.longest_rows + kRows - 1) / kRows) {}

  KERNVET_DEVICE bool exists() const { return row < unit.rows; }
  KERNVET_DEVICE Run run(const Strided& like_q, int column, int width) const {
    return {unit.row_offset(like_q, row), like_q.strides[3], column, width};
  }
};

// Merges the splits of forward: each counts with exp(its top - the largest top).
struct AttentionCombine : AttentionPass {
  static KERNVET_DEVICE void run(const Params& p) {
    const RowTeam team(p);
    if (!team.exists()) return;
    const auto at = [&](int split) { return team.unit.workspace_row(team.row, split); };
    const auto part = [&](int split) { return load_global<Pair>(p.row_pairs + 2 * at(split)); };
    float top = -kInfinity, total = 0;
    for (int split = 0; split < p.splits; ++split) top = fmaxf(top, part(split).x);
    const auto weight = [&](int split) {
      return top == -kInfinity ? 0 : exp_approx(part(split).x - top);
    };
    for (int split = 0; split < p.splits; ++split) total += weight(split) * part(split).y;
    if (p.lse && team.member == 0)
      store_real(p.lse, team.unit.row_offset(p.lse, team.row), top + logf(total));
    for (int column = 8 * team.member; column < p.value_dim; column += 8 * RowTeam::kSize) {
      Values<8> out{};
      for (int split = 0; split < p.splits && total > 0; ++split) {
        const auto sums = Values<8>::load({reinterpret_cast<char*>(p.row_sums), DType::f32, true},
                                          {at(split) * p.depth, 1, column, p.value_dim});
        const float share = weight(split) / total;
#pragma unroll
        for (int i = 0; i < 8; ++i) out.at[i] = multiply_add(share, sums.at[i], out.at[i]);
      }
      out.store(p.out, team.run(p.out, column, p.value_dim));
    }
  }
};

struct AttentionKeepOut : AttentionPass {
  static KERNVET_DEVICE void run(const Params& p) {
    const RowTeam team(p);
    if (!team.exists()) return;
    char* row = p.keep_out.data + team.unit.row_offset(p.keep_out, team.row);
    for (int first = 32 * team.member; first < p.longest_keys; first += 32 * RowTeam::kSize) {
      const int end = smaller(first + 32, p.longest_keys);
      const Word bits = keep_bits(team.unit, team.row, {first, end});
      for (int key = first; key < end; ++key)
        store_global(row + key * p.keep_out.strides[3],
                     static_cast<std::uint8_t>(bits >> (key - first) & 1));
    }
  }
};

// Backward's first kernel: delta = d_out · out.
struct AttentionDelta : AttentionPass {
  static KERNVET_DEVICE void run(const Params& p) {
    const RowTeam team(p);
    float delta = 0;
    for (int column = 8 * team.member; team.exists() && column < p.value_dim;
         column += 8 * RowTeam::kSize) {
      const auto out = Values<8>::load(p.out, team.run(p.out, column, p.value_dim));
      const auto d_out = Values<8>::load(p.d_out, team.run(p.d_out, column, p.value_dim));
#pragma unroll
      for (int i = 0; i < 8; ++i) delta = multiply_add(out.at[i], d_out.at[i], delta);
    }
    delta = reduce(delta, RowTeam::kSize, Sum());
    if (!team.exists() || team.member != 0) return;
    const float lse = load_real(p.lse, team.unit.row_offset(p.lse, team.row));
    store_global(p.row_pairs + 2 * team.unit.workspace_row(team.row),
                 Pair{lse == -kInfinity ? kInfinity : lse, delta});
  }
};

// Backward's third: sums the copies of d_q in order, and converts.
struct AttentionConvert : AttentionPass {
  static KERNVET_DEVICE void run(const Params& p) {
    const RowTeam team(p);
    for (int column = 8 * team.member; team.exists() && column < p.head_dim;
         column += 8 * RowTeam::kSize) {
      Values<8> d_q{};
      for (int copy = 0; copy < p.sum_copies; ++copy) {
#pragma unroll
        for (int odd = 0; odd < 2; ++odd) {
          const Chunk sums = load_global<Chunk>(
              p.row_sums +
              fragment_offset(team.unit.workspace_row(team.row, copy), column + odd, p.depth));
#pragma unroll
          for (int i = 0; i < 4; ++i) d_q.at[2 * i + odd] += float_of(sums.words[i]);
        }
      }
#pragma unroll
      for (float& value : d_q.at) value *= p.scale;
      d_q.store(p.d_q, team.run(p.d_q, column, p.head_dim));
    }
  }
};

// d_sinks_h = -Σ_i exp(sinks_h - lse_i) · delta_i, with a block to a head.
struct AttentionSinks : AttentionPass {
  static KERNVET_DEVICE void run(const Params& p) {
    const int head = block_index();
    const float sink = load_real(p.sinks, p.sinks.offset(head));
    float total = 0;
    for (int b = 0; b < p.batch; ++b) {
      const Unit unit(p, b * p.kv_heads + p.group.quotient(head));
      for (int query = thread_index(); query < unit.query(unit.rows); query += kThreads) {
        const Index at = unit.workspace_row(query * p.group.value + p.group.remainder(head));
        const Pair row = load_global<Pair>(p.row_pairs + 2 * at);
        total -= exp_approx(sink - row.x) * row.y;
      }
    }
    total = reduce(total, kThreads, Sum());
    if (thread_index() == 0) store_real(p.d_sinks, p.d_sinks.offset(head), total);
  }
};

// The gradient of a broadcast bias in a fixed order: a thread recomputes every score that its
// element went into. This is far slower than the main kernel's atomics.
struct AttentionBiasInOrder : AttentionPass {
  static constexpr int kLeastBlocks = 1;

  static KERNVET_DEVICE float dot(const Unit& unit, const Strided& like_q, const Strided& like_k,
                                  int row, int key, int width) {
    const Index a = unit.row_offset(like_q, row), b = unit.key_offset(like_k, key);
    float total = 0;
    for (int c = 0; c < width; ++c) {
      total = multiply_add(load_real(like_q, a + c * like_q.strides[3]),
                           load_real(like_k, b + c * like_k.strides[3]), total);
    }
    return total;
  }

  static KERNVET_DEVICE float row_sum(const Unit& unit, int row, Span keys) {
    const AttentionParams& p = unit.p;
    const RowScorer scorer(unit, row);
    const Pair statistics = load_global<Pair>(p.row_pairs + 2 * unit.workspace_row(row));
    const Span window = unit.window(row);
    float total = 0;
    for (int key = larger(keys.first, window.first); key < smaller(keys.end, window.end); ++key) {
      const float score =
          scorer(dot(unit, p.q, p.k, row, key, p.head_dim), load_bias(unit, row, key), key).value;
      const bool keep =
          !p.dropout || (keep_bits(unit, row, {key & -8, key + 1}) >> (key & 7) & 1) != 0;
      const float d_p = keep ? dot(unit, p.d_out, p.v, row, key, p.value_dim) * p.kept : 0;
      // This score is rounded otherwise than forward's was, and may exceed lse.
      total += exp_approx(fminf(score - statistics.x, 0)) * (d_p - statistics.y);
    }
    return total;
  }

  static KERNVET_DEVICE void run(const Params& p) {
    const int full[4] = {p.batch, p.kv_heads * p.group.value, p.query_rows, p.longest_keys};
    Span spans[4];
    Index rest = grid_thread_index();
#pragma unroll
    for (int axis = 3; axis >= 0; --axis) {
      const int at = static_cast<int>(rest % p.bias_sizes[axis]);
      spans[axis] = p.bias_sizes[axis] == 1 ? Span{0, full[axis]} : Span{at, at + 1};
      rest /= p.bias_sizes[axis];
    }
    if (rest > 0) return;
    float total = 0;
    for (int b = spans[0].first; b < spans[0].end; ++b) {
      for (int head = spans[1].first; head < spans[1].end; ++head) {
        const Unit unit(p, b * p.kv_heads + p.group.quotient(head));
        const int end = smaller(spans[2].end - unit.first_query, unit.query(unit.rows));
        for (int query = larger(spans[2].first - unit.first_query, 0); query < end; ++query)
          total += row_sum(unit, query * p.group.value + p.group.remainder(head), spans[3]);
      }
    }
    store_global(p.bias_sums.data + 4 * grid_thread_index(), total);
  }
};

void add_attention_passes(KernelTable& table) {
  add_kernel<AttentionCombine>(table);
  add_kernel<AttentionKeepOut>(table);
  add_kernel<AttentionDelta>(table);
  add_kernel<AttentionConvert>(table);
  add_kernel<AttentionSinks>(table);
  add_kernel<AttentionBiasInOrder>(table);
}

}  // namespace kernvet::cuda::kernels
