#include "reference/ops/attention/place.h"

#include <algorithm>
#include <cstdlib>

#include "reference/numerics/philox.h"
#include "reference/ops/attention.h"

namespace kernvet::reference {
namespace {

constexpr Index kMostRows = 64;
constexpr Index kMostScores = Index{1} << 19;  // a block holds about 30 matrices of this size

bool in_window(const AttentionOptions& options, Index diagonal, Index j) {
  const Index left = options.window_left, right = options.causal ? 0 : options.window_right;
  return (left < 0 || diagonal - j <= left) && (right < 0 || j - diagonal <= right);
}

}  // namespace

Matrix Place::load_keys(const TensorView& like_k) const {
  if (!problem.paged()) {
    const TensorView head = problem.by_head(like_k).at(0, b).at(0, kv_head());
    return load(head.slice(0, sequence.first_key + first_key, keys));
  }
  // A row for each slot of the pool.
  const TensorView slots = problem.by_page(like_k).at(1, kv_head());
  Indices chosen;
  for (Index j = first_key; j < first_key + keys; ++j)
    chosen.push_back(problem.page_of(b, j) * problem.page + j % problem.page);
  return load(slots, chosen);
}

// Windows move one key a row, so the nearest row decides.
Place with_keys(Place place) {
  const auto in_some_window = [&](Index j) {
    const Index nearest =
        std::clamp(j, place.diagonal(place.rows.front()), place.diagonal(place.rows.back()));
    return in_window(place.problem.args.options, nearest, j);
  };
  Index first = 0, end = place.sequence.used_keys;
  while (first < end && !in_some_window(first)) ++first;
  while (first < end && !in_some_window(end - 1)) --end;
  place.first_key = first;
  place.keys = end - first;
  return place;
}

bool is_empty_row(const AttentionProblem& problem, Index b, Index h, Index i) {
  const AttentionArgs& args = problem.args;
  const Sequence sequence = problem.sequence(b);
  const Place place{problem, b, h, sequence, {}, 0, sequence.used_keys};
  const Index diagonal = place.diagonal(i), left = args.options.window_left;
  const TensorView mask = place.of_scores(args.mask), bias = place.of_scores(args.bias);
  for (Index j = left < 0 || left > diagonal ? 0 : diagonal - left;
       j < place.keys && in_window(args.options, diagonal, j); ++j) {
    if ((!mask || read_element(mask.dtype, mask.address({i, j})) != 0) &&
        (!bias || read_element(bias.dtype, bias.address({i, j})) != -kInfinity))
      return false;
  }
  return true;
}

Index rows_of_block(Index keys) {
  return std::clamp<Index>(kMostScores / (keys + 1), 1, kMostRows);
}

std::vector<Place> blocks_of(const AttentionProblem& problem, Index b, Index h,
                             const Indices& rows) {
  const Sequence sequence = problem.sequence(b);
  std::vector<Place> blocks;
  for (Indices& run : runs_of(rows, rows_of_block(sequence.used_keys)))
    blocks.push_back({problem, b, h, sequence, std::move(run)});
  return blocks;
}

Matrix keep_flags(const Place& place) {
  const AttentionArgs& args = place.problem.args;
  if (args.keep) return (load(place.of_scores(args.keep), place.rows) != 0).cast<double>();
  const AttentionOptions& options = args.options;
  const std::uint64_t stream = options.offset + place.b * place.problem.query_heads + place.h;
  Matrix keep = Matrix::Ones(std::ssize(place.rows), place.keys);
  for (Index i = 0; i < keep.rows() && options.dropout_p > 0; ++i) {
    for (Index j = 0; j < place.keys; ++j) {
      const bool kept = dropout_keeps(options.dropout_p, options.seed, stream, place.rows[i],
                                      place.first_key + j);
      keep(i, j) = kept ? 1 : 0;
    }
  }
  return keep;
}

AttentionBlock load_block(const Place& place) {
  const AttentionProblem& problem = place.problem;
  const AttentionArgs& args = problem.args;
  const Index m = std::ssize(place.rows), n = place.keys, kv_head = place.kv_head();
  AttentionBlock x{.scale = problem.scale, .softcap = args.options.softcap};
  x.q = load(place.of_queries(args.q), place.rows) *
        place.of_head(args.q_scale, problem.query_heads, place.h, 1);
  x.k = place.load_keys(args.k);
  x.v = place.load_keys(args.v);
  if (args.k_scale) x.k *= place.of_head(args.k_scale, problem.kv_heads, kv_head, 1);
  if (args.v_scale) x.v *= place.of_head(args.v_scale, problem.kv_heads, kv_head, 1);
  if (args.d_out) x.d_out = load(place.of_queries(args.d_out), place.rows);
  x.sink = place.of_head(args.sinks, problem.query_heads, place.h, -kInfinity);
  x.dropout = keep_flags(place) / (1 - args.options.dropout_p);

  const Matrix mask = args.mask ? load(place.of_scores(args.mask), place.rows) : Matrix::Ones(m, n);
  const double slope = place.of_head(args.alibi_slopes, problem.query_heads, place.h, 0);
  x.bias = args.bias ? load(place.of_scores(args.bias), place.rows) : Matrix::Zero(m, n);
  x.visible.resize(m, n);
  x.alibi.resize(m, n);
  x.parity.resize(m);
  for (Index i = 0; i < m; ++i) {
    x.parity(i) = place.rows[i] % 2 == 0 ? 1 : -1;
    const Index diagonal = place.diagonal(place.rows[i]);
    for (Index j = 0; j < n; ++j) {
      const Index key = place.first_key + j;
      const bool visible =
          in_window(args.options, diagonal, key) && mask(i, j) != 0 && x.bias(i, j) != -kInfinity;
      x.visible(i, j) = visible ? 1 : 0;
      if (!visible) x.bias(i, j) = 0;
      x.alibi(i, j) = slope * static_cast<double>(std::abs(diagonal - key));
    }
  }
  return x;
}

}  // namespace kernvet::reference
