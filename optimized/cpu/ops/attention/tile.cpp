#include "optimized/cpu/ops/attention/tile.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "optimized/cpu/blocks/row_math.h"
#include "optimized/cpu/blocks/thin_product.h"
#include "optimized/cpu/blocks/tile_product.h"
#include "support/error.h"

namespace kernvet::cpu {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();
constexpr Index kLongest = Index{1} << 30;  // positions and distances stay within 32-bit lanes
constexpr Index kTileSize = kTileKeys * kTileRows;

Index diagonal_of(const AttentionOptions& options, const Sequence& sequence, Index query) {
  return options.align == Align::top_left ? query : query + sequence.used_keys - sequence.queries;
}

KeyRange window_of(const AttentionOptions& options, const Sequence& sequence, Index query) {
  const auto reach = [](Index side) {
    return side < 0 ? 2 * kLongest : std::min(side, 2 * kLongest);
  };
  const Index diagonal = diagonal_of(options, sequence, query);
  const Index first = diagonal - reach(options.window_left);
  const Index end = diagonal + (options.causal ? 0 : reach(options.window_right)) + 1;
  return {std::clamp<Index>(first, 0, sequence.used_keys),
          std::clamp<Index>(end, 0, sequence.used_keys)};
}

// Widely spaced rows would collide in the cache, so only dense ones are used in place.
bool is_dense_f32(const Rows& rows, Index width) {
  return rows.is_f32_run() && rows.row_stride == width;
}

}  // namespace

AttentionProblem accept(const AttentionArgs& args) {
  const AttentionProblem problem = validate(args);
  refuse_beyond_f32(problem);
  if (std::max(problem.longest_queries, problem.longest_keys) >= kLongest) {
    throw Unsupported("attention: the CPU kernel takes sequences of under 2^30 tokens");
  }
  return problem;
}

Index reach_of(const AttentionProblem& problem) {
  const AttentionOptions& options = problem.args.options;
  const Index keys = problem.longest_keys;
  const auto side = [&](Index size) { return size < 0 ? keys : std::min(size, keys); };
  return std::min(
      keys, side(options.window_left) + 1 + (options.causal ? 0 : side(options.window_right)));
}

double work_of(const AttentionProblem& problem) {
  return static_cast<double>(problem.batch * problem.kv_heads) *
         static_cast<double>(problem.longest_queries * problem.group() + 2) *
         static_cast<double>((reach_of(problem) + 1) * (problem.head_dim + problem.value_dim));
}

float head_value(const AttentionProblem& problem, const TensorView& view, Index heads, Index b,
                 Index head, float absent) {
  return view ? widen_one(Rows(view.broadcast_to({problem.batch, heads})).at(b, head)) : absent;
}

RowSpan RowSpan::of_tiles(const AttentionProblem& problem, Index b, Index first_head, Index heads,
                          Index first, Index count) {
  RowSpan span{b, problem.sequence(b), first_head, heads, first * kTileRows};
  span.rows =
      std::clamp<Index>(span.sequence.queries * heads - span.first_row, 0, count * kTileRows);
  return span;
}

KeyRange RowSpan::keys(const AttentionProblem& problem) const {
  if (rows == 0) return {};
  const Index first = window_of(problem.args.options, sequence, query(0)).first;
  const Index end = window_of(problem.args.options, sequence, query(rows - 1)).end;
  // A page that lies left of the window may hold anything.
  const Index first_readable = problem.paged() ? first / problem.page * problem.page : 0;
  return first < end ? KeyRange{std::max(first / 8 * 8, first_readable), end} : KeyRange{};
}

HeadRows::HeadRows(const TensorView& view, Index b, Index first_row) {
  if (!view) return;
  first_ =
      Rows(view.rank() == 4 ? view : view.with_axis(3)).moved(b * view.strides[0]).at(first_row);
  head_stride_ = view.strides[1];
}

QueryTile::QueryTile(const AttentionProblem& problem, Carver& scratch)
    : problem_(problem),
      has_dropout_(problem.args.keep || problem.args.options.dropout_p > 0),
      queries_(scratch.take(kTileRows * spread_stride(problem.head_dim))),
      scaled_queries_(scratch.take(problem.head_dim * kSpreadRows)),
      key_buffer_(scratch.take(kTileKeys * problem.head_dim)),
      value_buffer_(scratch.take(kTileKeys * problem.value_dim)),
      scores_(scratch.take(kTileSize)),
      bias_tile_(scratch.take(kTileSize)),
      dropout_(scratch.take(kTileSize)),
      sums_(scratch.take(kTileRows * problem.value_dim)),
      staging_(scratch.take(kTileRows *
                            std::max({problem.head_dim, problem.value_dim, 2 * kTileKeys}))) {}

void QueryTile::load(const RowSpan& span, bool keeps_queries) {
  const AttentionArgs& args = problem_.args;
  const Sequence& sequence = span.sequence;
  const Index kv_head = span.first_head / problem_.group(), width = problem_.head_dim;
  span_ = span;
  const auto keys_in = [&](const TensorView& like_k) {
    const TensorView view = problem_.paged() ? problem_.by_page(like_k) : problem_.by_head(like_k);
    const HeadRows rows =
        problem_.paged() ? HeadRows(view, 0, 0) : HeadRows(view, span.b, sequence.first_key);
    return Keys{rows.at(kv_head, 0), view.strides[0], view.strides[1]};
  };
  k_ = keys_in(args.k);
  v_ = keys_in(args.v);
  if (args.bias) bias_ = {problem_.by_score(args.bias), span.b, sequence.first_query};
  if (args.mask) mask_ = {problem_.by_score(args.mask), span.b, sequence.first_query};
  if (args.keep) keep_ = {problem_.by_score(args.keep), span.b, sequence.first_query};
  describe_lanes();

  // Every factor of q·k goes into q, once.
  const double common = problem_.scale / (args.options.softcap > 0 ? args.options.softcap : 1) *
                        head_value(problem_, args.k_scale, problem_.kv_heads, span.b, kv_head, 1);
  PerLane<float> factors{};
  for (Index row = 0; row < span.rows; ++row) {
    factors[row] =
        row >= span.heads
            ? factors[row - span.heads]
            : static_cast<float>(common * head_value(problem_, args.q_scale, problem_.query_heads,
                                                     span.b, span.head(row), 1));
  }
  if (!keeps_queries && span.heads == 1 && span.rows == lanes() && Rows(args.q).is_f32_run()) {
    const Rows q = HeadRows(problem_.by_head(args.q), span.b, sequence.first_query)
                       .at(span.first_head, span.first_row);
    transpose(q.floats(), q.row_stride, lanes(), width, scaled_queries_, kSpreadRows);
  } else {
    const Index stride = spread_stride(width);
    gather(args.q, queries_, stride);
    if (has_few_rows()) {
      for (Index row = 0; row < span.rows; ++row)
        multiply_blocks(queries_ + row * stride, width, width, &factors[row],
                        scaled_queries_ + row * width);
      return;
    }
    transpose(queries_, stride, lanes(), width, scaled_queries_, kSpreadRows);
  }
  scale_lanes(scaled_queries_, kSpreadRows, width, lanes(), factors);
}

void QueryTile::describe_lanes() {
  const AttentionArgs& args = problem_.args;
  lanes_ = {};
  common_keys_ = {0, span_.sequence.used_keys};
  Index query = span_.query(0), head = span_.head(0);
  for (Index row = 0; row < span_.rows; ++row, ++head) {
    if (head == span_.first_head + span_.heads) {
      head = span_.first_head;
      ++query;
    }
    const KeyRange window = window_of(args.options, span_.sequence, query);
    common_keys_ = {std::max(common_keys_.first, window.first),
                    std::min(common_keys_.end, window.end)};
    const std::uint64_t stream = args.options.offset + span_.b * problem_.query_heads + head;
    lanes_.first_key[row] = static_cast<std::int32_t>(window.first);
    lanes_.end_key[row] = static_cast<std::int32_t>(window.end);
    lanes_.diagonal[row] =
        static_cast<std::int32_t>(diagonal_of(args.options, span_.sequence, query));
    lanes_.alibi_slope[row] =
        head_value(problem_, args.alibi_slopes, problem_.query_heads, span_.b, head, 0);
    lanes_.row[row] = static_cast<std::uint32_t>(query);
    lanes_.stream_low[row] = static_cast<std::uint32_t>(stream);
    lanes_.stream_high[row] = static_cast<std::uint32_t>(stream >> 32);
  }
}

bool QueryTile::has_few_rows() const {
  return span_.rows <= kFewRows && problem_.head_dim % kLanePad == 0 &&
         problem_.value_dim % kLanePad == 0;
}

TileExtent QueryTile::extent(Index first_key, Index end_key) const {
  return {first_key, std::min(kTileKeys, end_key - first_key), lanes()};
}

void QueryTile::gather(const TensorView& like_q, float* rows, Index stride) const {
  const Index width = like_q.shape[-1];
  const HeadRows source(problem_.by_head(like_q), span_.b, span_.sequence.first_query);
  if (width % kLanePad != 0) std::fill_n(rows, span_.rows * stride, 0.0F);
  // A head's rows are every `heads`-th of the span.
  for (Index row = 0; row < std::min(span_.heads, span_.rows); ++row) {
    widen(source.at(span_.head(row), span_.query(row)), ceil_div(span_.rows - row, span_.heads),
          width, rows + row * stride, span_.heads * stride);
  }
  std::fill(rows + span_.rows * stride, rows + lanes() * stride, 0.0F);
}

void QueryTile::scatter(const float* rows, const TensorView& like_q) const {
  const Index width = like_q.shape[-1];
  const HeadRows target(problem_.by_head(like_q), span_.b, span_.sequence.first_query);
  for (Index row = 0; row < std::min(span_.heads, span_.rows); ++row) {
    narrow(rows + row * width, span_.heads * width, ceil_div(span_.rows - row, span_.heads), width,
           target.at(span_.head(row), span_.query(row)));
  }
}

void QueryTile::scatter_scores(const float* tile, const TileExtent& extent,
                               const TensorView& like_bias) {
  const HeadRows target(problem_.by_score(like_bias), span_.b, span_.sequence.first_query);
  transpose(tile, kTileRows, extent.keys, span_.rows, staging_, kTileKeys);
  for (Index row = 0; row < span_.rows; ++row) {
    narrow(staging_ + row * kTileKeys, 0, 1, extent.keys,
           target.at(span_.head(row), span_.query(row)).at(0, extent.first_key));
  }
}

template <class Visit>
void QueryTile::each_run(const Keys& source, const TileExtent& extent, const Visit& visit) const {
  if (!problem_.paged()) return visit(source.first.at(extent.first_key), 0, extent.keys, 0);
  constexpr Index kKeysAhead = 16;
  const Index page = problem_.page, end = extent.first_key + extent.keys;
  const auto start_of_page = [&](Index key) {
    return problem_.page_of(span_.b, key) * source.page_stride;
  };
  for (Index key = extent.first_key; key < end;) {
    const Index count = std::min(page - key % page, end - key), start = start_of_page(key);
    const Index later = key + round_up(kKeysAhead, page);
    const bool fetches = page <= kShortPage && later < span_.sequence.used_keys;
    visit(source.first.moved(start).at(key % page), key - extent.first_key, count,
          fetches ? start_of_page(later) - start : 0);
    key += count;
  }
}

FloatRows QueryTile::widened(const Keys& source, const TileExtent& extent, Index width,
                             float* buffer) const {
  FloatRows rows{buffer, width};
  each_run(source, extent, [&](const Rows& first, Index offset, Index count, Index ahead) {
    if (count == extent.keys && ahead == 0 && is_dense_f32(first, width)) {
      rows.data = first.floats();
    } else {
      widen(first, count, width, buffer + offset * width, width, ahead);
    }
  });
  return rows;
}

template <class Visit>
void QueryTile::each_streamable_run(std::span<QueryTile* const> heads, const Keys& source,
                                    const TileExtent& extent, Index width, float* buffer,
                                    const Visit& visit) const {
  const Index last = std::ssize(heads) - 1;
  each_run(source, extent,
           [&](const Rows& of_first_head, Index offset, Index count, Index later_page) {
             for (Index head = 0; head <= last; ++head) {
               const Rows first = of_first_head.moved(head * source.head_stride);
               const Index ahead = head < last       ? source.head_stride
                                   : later_page == 0 ? 0
                                                     : later_page - last * source.head_stride;
               if (is_streamable(first)) {
                 visit(*heads[head], first, offset, count, ahead);
                 continue;
               }
               const Rows wide(TensorView::dense(buffer, DType::f32, {kTileKeys, width}));
               for (Index done = 0; done < count; done += kTileKeys) {
                 const Index some = std::min(kTileKeys, count - done);
                 widen(first.at(done), some, width, buffer, width, ahead);
                 visit(*heads[head], wide, offset + done, some, 0);
               }
             }
           });
}

bool QueryTile::crosses_a_window(const TileExtent& extent) const {
  return extent.first_key < common_keys_.first || extent.first_key + extent.keys > common_keys_.end;
}

bool QueryTile::is_plain(const TileExtent& extent) const {
  return !bias_ && !mask_ && !has_dropout_ && !problem_.args.alibi_slopes &&
         problem_.args.options.softcap == 0 && !crosses_a_window(extent);
}

void QueryTile::compute_row_products(std::span<QueryTile* const> heads, const TileExtent& extent) {
  static_assert(kFewRows * kRowStride <= kTileSize && kFewRows <= kMostThinRows);
  const QueryTile& first = *heads[0];
  const Index width = first.problem_.head_dim;
  first.each_streamable_run(
      heads, first.k_, extent, width, first.key_buffer_,
      [&](const QueryTile& head, const Rows& keys, Index offset, Index count, Index ahead) {
        dot_rows({.few = head.scaled_queries_,
                  .few_rows = head.span_.rows,
                  .few_stride = width,
                  .matrix = keys,
                  .matrix_rows = count,
                  .width = width,
                  .result = head.row_products() + offset,
                  .result_stride = kRowStride,
                  .ahead = ahead});
      });
}

void QueryTile::add_values(std::span<QueryTile* const> heads, const TileExtent& extent,
                           bool is_plain) {
  const QueryTile& first = *heads[0];
  const Index width = first.problem_.value_dim, key_stride = is_plain ? 1 : kTileRows;
  first.each_streamable_run(
      heads, first.v_, extent, width, first.value_buffer_,
      [&](const QueryTile& head, const Rows& values, Index offset, Index count, Index ahead) {
        mix_rows({.few = (is_plain ? head.row_products() : head.scores_) + offset * key_stride,
                  .few_rows = head.span_.rows,
                  .few_stride = is_plain ? kRowStride : 1,
                  .few_step = key_stride,
                  .matrix = values,
                  .matrix_rows = count,
                  .width = width,
                  .result = head.sums_,
                  .result_stride = width,
                  .ahead = ahead});
      });
}

FloatRows QueryTile::keys(const TileExtent& extent) {
  return has_few_rows() ? widened(k_, extent, problem_.head_dim, key_buffer_) : keys_;
}

FloatRows QueryTile::values(const TileExtent& extent) {
  return widened(v_, extent, problem_.value_dim, value_buffer_);
}

void QueryTile::stage(const HeadRows& source, const TileExtent& extent, float* staged) const {
  for (Index row = 0; row < span_.rows; ++row) {
    widen(source.at(span_.head(row), span_.query(row)).at(0, extent.first_key), 1, extent.keys,
          staged + row * kTileKeys);
  }
  std::fill(staged + span_.rows * kTileKeys, staged + extent.lanes * kTileKeys, 0.0F);
}

// The mask joins the bias as -inf.
bool QueryTile::load_bias(const TileExtent& extent) {
  float* bias = staging_;
  float* mask = staging_ + kTileSize;
  if (bias_) {
    stage(bias_, extent, bias);
  } else {
    std::fill_n(bias, kTileSize, 0.0F);
  }
  if (mask_) stage(mask_, extent, mask);
  int visible = 0;
  for (Index row = 0; row < span_.rows; ++row) {
    const Index first = row * kTileKeys, end = first + extent.keys;
    if (mask_) {
      for (Index at = first; at < end; ++at) bias[at] = mask[at] != 0 ? bias[at] : kHidden;
    }
    for (Index at = first; at < end; ++at) visible += bias[at] != kHidden ? 1 : 0;
  }
  if (visible > 0) transpose(bias, kTileKeys, extent.lanes, extent.keys, bias_tile_, kTileRows);
  return visible > 0;
}

const float* QueryTile::compute_dropout(const TileExtent& extent) {
  const AttentionOptions& options = problem_.args.options;
  const auto kept = static_cast<float>(1 / (1 - options.dropout_p));
  if (!keep_) {
    const auto threshold = static_cast<std::uint32_t>(std::lrint(options.dropout_p * 65536));
    // The mask is drawn for eight keys at a time, and a page may start between two such runs.
    const Index skew = extent.first_key % 8;
    draw_dropout(skew == 0 ? dropout_ : staging_,
                 {extent.first_key - skew, extent.keys + skew, extent.lanes}, lanes_, options.seed,
                 threshold, kept);
    if (skew > 0) std::copy_n(staging_ + skew * kTileRows, extent.keys * kTileRows, dropout_);
    return dropout_;
  }
  stage(keep_, extent, staging_);
  for (Index row = 0; row < span_.rows; ++row) {
    float* flags = staging_ + row * kTileKeys;
    for (Index j = 0; j < extent.keys; ++j) flags[j] = flags[j] != 0 ? kept : 0;
  }
  transpose(staging_, kTileKeys, extent.lanes, extent.keys, dropout_, kTileRows);
  return dropout_;
}

bool QueryTile::compute_scores(const TileExtent& extent, float* cap_slope) {
  const bool has_bias = bias_ || mask_;
  if (has_bias && !load_bias(extent)) return false;
  const Index width = problem_.head_dim;
  if (has_few_rows()) {
    for (Index key = 0; key < extent.keys; ++key)
      std::fill_n(scores_ + key * kTileRows, kLanePad, 0.0F);
    compute_row_products(std::array{this}, extent);
    transpose(row_products(), kRowStride, span_.rows, extent.keys, scores_, kTileRows);
  } else {
    keys_ = widened(k_, extent, width, key_buffer_);
    multiply({.a = keys_.data,
              .a_row_stride = keys_.stride,
              .a_depth_stride = 1,
              .b = scaled_queries_,
              .b_stride = kSpreadRows,
              .c = scores_,
              .c_stride = kTileRows,
              .rows = extent.keys,
              .columns = extent.lanes,
              .depth = width});
  }

  const ScoreSteps steps{.softcap = static_cast<float>(problem_.args.options.softcap),
                         .cap_slope = cap_slope,
                         .bias = has_bias ? bias_tile_ : nullptr,
                         .alibi = static_cast<bool>(problem_.args.alibi_slopes),
                         .window = crosses_a_window(extent)};
  if (steps.softcap > 0 || has_bias || steps.alibi || steps.window) {
    finish_scores(scores_, extent, lanes_, steps);
  }
  if (has_dropout_) compute_dropout(extent);
  return true;
}

}  // namespace kernvet::cpu
