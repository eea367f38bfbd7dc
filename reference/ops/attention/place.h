// Where a block of attention lies in the tensors, and which keys each of its rows sees.
#pragma once

#include "reference/numerics/number_format.h"
#include "reference/ops/attention/block.h"
#include "reference/spec/attention.h"

namespace kernvet::reference {

// Some query rows, in order, and keys [first_key, +keys) of head h in sequence b.
struct Place {
  const AttentionProblem& problem;
  Index b, h;
  Sequence sequence;
  Indices rows;
  Index first_key = 0, keys = 0;

  Index kv_head() const { return h / problem.group(); }
  // These hold every query of the sequence, for `rows` to index.
  TensorView own_rows(const TensorView& bhs) const {
    return bhs.at(0, b).at(0, h).slice(0, sequence.first_query, sequence.queries);
  }
  TensorView of_queries(const TensorView& like_q) const {
    return own_rows(problem.by_head(like_q));
  }
  TensorView of_scores(const TensorView& like_bias) const {
    return own_rows(problem.by_score(like_bias)).slice(1, first_key, keys);
  }
  Matrix load_keys(const TensorView& like_k) const;  // [keys, width]
  // From a tensor that broadcasts to [B, heads].
  double of_head(const TensorView& view, Index heads, Index head, double absent) const {
    if (!view) return absent;
    return read_element(view.dtype, view.broadcast_to({problem.batch, heads}).address({b, head}));
  }
  // The key that query i lines up with.
  Index diagonal(Index i) const {
    const bool top_left = problem.args.options.align == Align::top_left;
    return i + (top_left ? 0 : sequence.used_keys - sequence.queries);
  }
};

// The most rows of a block, in a sequence of this many keys.
Index rows_of_block(Index keys);
// These query rows of a head, block by block, with no keys yet.
std::vector<Place> blocks_of(const AttentionProblem& problem, Index b, Index h,
                             const Indices& rows);

// With the keys that some row's window holds.
Place with_keys(Place place);

// 1 where dropout keeps a weight, else 0.
Matrix keep_flags(const Place& place);

AttentionBlock load_block(const Place& place);

}  // namespace kernvet::reference
