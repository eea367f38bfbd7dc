// A unit is one sequence's work on one KV head. This finds its rows and keys in every tensor.
#pragma once

#include "optimized/cuda/blocks/attention_params.h"
#include "optimized/cuda/kernels/stage.cuh"

namespace kernvet::cuda::kernels {

struct Span {
  int first, end;
};

struct Unit {
  const AttentionParams& p;
  int b, kv_head;
  int first_query = 0, first_key = 0;
  int rows;       // folded
  int keys;       // padding included
  int used_keys;  // the contract's n
  int shift;      // the contract's off

  KERNVET_DEVICE Unit(const AttentionParams& params, int index)
      : p(params), b(index / p.kv_heads), kv_head(index % p.kv_heads), keys(p.key_rows) {
    const auto entry = [](const Strided& list, int i) {
      return static_cast<int>(load_integer(list, list.offset(i)));
    };
    int queries = p.query_rows;
    if (p.cu_seqlens_q) {
      first_query = entry(p.cu_seqlens_q, b);
      queries = entry(p.cu_seqlens_q, b + 1) - first_query;
    }
    if (p.cu_seqlens_k) {
      first_key = entry(p.cu_seqlens_k, b);
      keys = entry(p.cu_seqlens_k, b + 1) - first_key;
    }
    rows = queries * p.group.value;
    used_keys = p.seqlens_k ? entry(p.seqlens_k, b) : keys;
    shift = p.top_left ? 0 : used_keys - queries;
  }

  KERNVET_DEVICE int query(int row) const { return p.group.quotient(row); }
  KERNVET_DEVICE int head(int row) const {
    return kv_head * p.group.value + p.group.remainder(row);
  }
  KERNVET_DEVICE int diagonal(int row) const { return query(row) + shift; }

  // The keys in a row's window; it may be empty, with first > end.
  KERNVET_DEVICE Span window(int row) const {
    return {larger(diagonal(row) - p.reach_left, 0),
            smaller(diagonal(row) + p.reach_right + 1, used_keys)};
  }
  // The rows whose windows hold one of these keys.
  KERNVET_DEVICE Span rows_that_see(Span some_keys) const {
    if (some_keys.first >= used_keys) return {0, 0};
    const int queries = query(rows);
    const auto row_of = [&](int at) { return smaller(larger(at, 0), queries) * p.group.value; };
    return {row_of(some_keys.first - shift - p.reach_right),
            row_of(smaller(some_keys.end, used_keys) - shift + p.reach_left)};
  }

  KERNVET_DEVICE Index row_offset(const Strided& like_q, int row) const {
    return like_q.offset(unhoisted(b), head(row), first_query + query(row));
  }
  KERNVET_DEVICE Index score_offset(const Strided& like_bias, int row, int key) const {
    return row_offset(like_bias, row) + key * like_bias.strides[3];
  }
  KERNVET_DEVICE Index key_offset(const Strided& like_k, int key) const {
    return like_k.offset(unhoisted(b), kv_head, first_key + key);
  }
  KERNVET_DEVICE float head_scale(const Strided& scales, int of_head) const {
    return scales ? load_global<float>(scales.data + 4 * scales.offset(unhoisted(b), of_head)) : 1;
  }

  KERNVET_DEVICE Index workspace_row(int row, int copy = 0) const {
    const Index before = p.cu_seqlens_q ? first_query : Index{unhoisted(b)} * p.query_rows;
    return (Index{copy} * p.kv_heads + kv_head) * p.rows_per_head +
           ((before * p.group.value + 16 * Index{b}) & -16) + row;
  }
};

// Where d_q's sums lie: by 16×8 fragments, so that a warp's atomics touch 32 successive floats.
KERNVET_DEVICE Index fragment_offset(Index workspace_row, int column, int depth) {
  const int row = static_cast<int>(workspace_row & 15);
  return (workspace_row - row) * depth + (column >> 3) * 128 + (row >> 3) * 64 + (column & 1) * 32 +
         (row & 7) * 4 + (column >> 1 & 3);
}

// Rows or keys from `first`, of which `count` exist.
template <int kRows, int kThreads, class Tile, class RowOffset>
KERNVET_DEVICE void read_tile(Tile tile, const Strided& from, Extent extent,
                              const RowOffset& row_offset) {
  if (from.chunked && from.dtype == Tile::kElementType)
    return copy_rows<kRows, kThreads>(tile, from.data, extent, row_offset);
  gather_rows<kRows, kThreads>(tile, extent, [&](int row, int column) {
    return load_real_or_code(from, row_offset(row) + column * from.strides[3]);
  });
}

template <int kRows, int kThreads, class Tile>
KERNVET_DEVICE void read_queries(Tile tile, const Unit& unit, const Strided& like_q, int width,
                                 int first) {
  const Index base = unit.row_offset(like_q, 0);
  read_tile<kRows, kThreads>(tile, like_q, {unit.rows - first, width}, [&](int row) {
    return base + like_q.offset(0, unit.p.group.remainder(first + row), unit.query(first + row));
  });
}

// The same by the lean path.
template <int kRows, int kThreads, class Tile>
KERNVET_DEVICE void copy_queries(Tile tile, const Unit& unit, const Strided& like_q, int width,
                                 int first) {
  using Own = OwnChunks<kRows, kThreads, Tile>;
  const Index base = unit.row_offset(like_q, 0) + Own::column();
  Own::copy(tile, {unit.rows - first, width}, [&](int row) {
    const Word head = unit.p.group.remainder(first + row), query = unit.query(first + row);
    return like_q.data + (base + like_q.offset(0, head, query)) * Tile::kElementBytes;
  });
}

template <int kRows, int kThreads, class Tile>
KERNVET_DEVICE void read_keys(Tile tile, const Unit& unit, const Strided& like_k, int width,
                              int first) {
  const Index base = unit.key_offset(like_k, first);
  read_tile<kRows, kThreads>(tile, like_k, {unit.used_keys - first, width},
                             [&](int key) { return base + key * like_k.strides[2]; });
}

// Each key is looked up in the table, so a page may have any size. A page outside every window
// may hold NaN, which a weight of 0 would not hide, so the nearest key that is seen stands in.
template <int kRows, int kThreads, class Tile>
KERNVET_DEVICE void read_paged_keys(Tile tile, const Unit& unit, const Strided& like_k, int width,
                                    int first) {
  const AttentionParams& p = unit.p;
  read_tile<kRows, kThreads>(tile, like_k, {unit.used_keys - first, width}, [&](int key) {
    const int seen = larger(
        smaller(larger(first + key, unit.window(0).first), unit.window(unit.rows - 1).end - 1), 0);
    const Index entry = p.block_table.offset(unhoisted(unit.b), p.page.quotient(seen));
    return like_k.offset(load_integer(p.block_table, entry), unit.kv_head, p.page.remainder(seen));
  });
}

// Sets q·k to -inf outside each row's window. The scores count from this row and key.
template <class Scores>
KERNVET_DEVICE void hide_outside_windows(Scores& scores, const Unit& unit, int first_row,
                                         int first_key) {
#pragma unroll
  for (int slot = 0; slot < Scores::kSlots; ++slot) {
    const Span window = unit.window(first_row + scores.row(slot));
    const int first = window.first - first_key, end = window.end - first_key;
    scores.each_pair(slot, [&](int column, float& x, float& y) {
      if (column < first || column >= end) x = -kInfinity;
      if (column + 1 < first || column + 1 >= end) y = -kInfinity;
    });
  }
}

// A kernel for each of kBuiltTiles that has this pass and loop.
template <template <int> class Kernel, Pass kPass, Loop kLoop, int kVariant = 0>
void add_tile_kernels(KernelTable& table) {
  if constexpr (kBuiltTiles[kVariant].pass == kPass && kBuiltTiles[kVariant].loop == kLoop)
    add_kernel<Kernel<kVariant>>(table);
  if constexpr (kVariant + 1 < kBuiltTiles.size())
    add_tile_kernels<Kernel, kPass, kLoop, kVariant + 1>(table);
}

}  // namespace kernvet::cuda::kernels
