// What forward and backward share: a tile of queries, and its scores against a tile of keys.
//
// The query heads of a GQA group are folded into the rows of a tile (row = query * heads + head).
// They then share each load of K and V, a decode step fills several lanes, a causal tile wastes
// less on the diagonal, and d_k and d_v come out summed over the group.
#pragma once

#include <span>

#include "optimized/cpu/blocks/convert.h"
#include "optimized/cpu/ops/attention/score_tile.h"
#include "optimized/cpu/runtime/parallel.h"
#include "reference/spec/attention.h"

namespace kernvet::cpu {

// Validates, then refuses what these kernels cannot do.
AttentionProblem accept(const AttentionArgs& args);

struct KeyRange {
  Index first = 0;  // a multiple of 8, or the start of a page
  Index end = 0;
};

// Folded rows [first_row, first_row + rows) of `heads` query heads in sequence b.
struct RowSpan {
  Index b = 0;
  Sequence sequence;
  Index first_head = 0;
  Index heads = 1;
  Index first_row = 0;
  Index rows = 0;

  // Tiles [first, first + count) of all the folded rows; `rows` is 0 past the last.
  static RowSpan of_tiles(const AttentionProblem& problem, Index b, Index first_head, Index heads,
                          Index first, Index count = 1);
  Index query(Index row) const { return (first_row + row) / heads; }
  Index head(Index row) const { return first_head + (first_row + row) % heads; }
  // The keys that some row's window holds.
  KeyRange keys(const AttentionProblem& problem) const;
};

// The rows of one sequence in a [B,H,rows,...] view.
class HeadRows {
 public:
  HeadRows() = default;
  HeadRows(const TensorView& view, Index b, Index first_row);
  explicit operator bool() const { return static_cast<bool>(first_); }
  Rows at(Index head, Index row) const { return first_.moved(head * head_stride_).at(row); }

 private:
  Rows first_;
  Index head_stride_ = 0;
};

// f32 rows, either in scratch or in the caller's tensor.
struct FloatRows {
  const float* data;
  Index stride;
};

// A stride for rows of scratch that is an odd number of cache lines. A product keeps a narrow strip
// of its B in L1, and with a stride such as 128 all of the strip would fall into a few cache sets.
constexpr Index spread_stride(Index width) { return round_up(width, kLanePad) | kLanePad; }
inline constexpr Index kSpreadRows = spread_stride(kTileRows);

// The hardware does not see a stream in a page of up to this many keys before the page ends.
inline constexpr Index kShortPage = 64;

class QueryTile {
 public:
  QueryTile(const AttentionProblem& problem, Carver& scratch);

  // Loads the queries of a span of at most kTileRows rows. `queries()` needs `keeps_queries`.
  void load(const RowSpan& span, bool keeps_queries = true);
  Index lanes() const { return round_up(span_.rows, kLanePad); }
  bool has_few_rows() const;  // see kFewRows
  TileExtent extent(Index first_key, Index end_key) const;

  // The span's rows of a tensor laid out as q, as [lane][stride], with zeros up to a multiple
  // of kLanePad each way.
  void gather(const TensorView& like_q, float* rows, Index stride) const;
  // Writes [row][width] to the span's rows of a tensor laid out as q.
  void scatter(const float* rows, const TensorView& like_q) const;

  // Fills `scores` and `dropout`, and `cap_slope` if that is given. False if the mask or the bias
  // hides the whole tile, which then holds nothing.
  bool compute_scores(const TileExtent& extent, float* cap_slope = nullptr);
  const float* compute_dropout(const TileExtent& extent);
  FloatRows keys(const TileExtent& extent);  // after compute_scores
  FloatRows values(const TileExtent& extent);

  // With few rows: whether the scores of these keys are q·k and no more; those products, as
  // [row][kRowStride]; and sums[row][:] += Σ_key weights[row, key] · v[key][:], where the weights
  // have replaced the products if `is_plain`, and else the scores.
  // `heads` hold the same queries of neighbouring KV heads, and take turns on each page of keys.
  bool is_plain(const TileExtent& extent) const;
  static void compute_row_products(std::span<QueryTile* const> heads, const TileExtent& extent);
  float* row_products() const { return staging_; }
  static void add_values(std::span<QueryTile* const> heads, const TileExtent& extent,
                         bool is_plain);

  // Writes a [key][lane] tile to the span's rows of a tensor laid out as bias.
  void scatter_scores(const float* tile, const TileExtent& extent, const TensorView& like_bias);

  const float* queries() const { return queries_; }  // [lane][spread_stride(D)]
  float* scores() const { return scores_; }
  float* sums() const { return sums_; }  // [row][Dv]
  const float* dropout() const { return has_dropout_ ? dropout_ : nullptr; }

 private:
  struct Keys {
    Rows first;  // of the head: in the sequence, or else in page 0 of the pool
    Index page_stride = 0, head_stride = 0;
  };

  void describe_lanes();
  void stage(const HeadRows& source, const TileExtent& extent, float* staged) const;
  bool load_bias(const TileExtent& extent);
  // Calls visit(first row, its place in the tile, count, widen's `ahead`) for each run of keys that
  // lie together.
  template <class Visit>
  void each_run(const Keys& source, const TileExtent& extent, const Visit& visit) const;
  // The same for each of `heads` in turn, which is passed first. A run that thin products cannot
  // read is widened into `buffer`.
  template <class Visit>
  void each_streamable_run(std::span<QueryTile* const> heads, const Keys& source,
                           const TileExtent& extent, Index width, float* buffer,
                           const Visit& visit) const;
  bool crosses_a_window(const TileExtent& extent) const;
  FloatRows widened(const Keys& source, const TileExtent& extent, Index width, float* buffer) const;

  const AttentionProblem& problem_;
  const bool has_dropout_;
  RowSpan span_;
  QueryLanes lanes_;      // set by load
  KeyRange common_keys_;  // in every row's window
  Keys k_, v_;
  HeadRows bias_, mask_, keep_;
  FloatRows keys_{};
  float* queries_;
  float* scaled_queries_;  // [D][kSpreadRows]; with few rows, [lane][D]
  float* key_buffer_;      // [key][D]
  float* value_buffer_;    // [key][Dv]
  float* scores_;          // [key][lane], as the next two
  float* bias_tile_;
  float* dropout_;
  float* sums_;
  float* staging_;  // [lane][any width], on the way to or from a transpose
};

// The most keys that one query sees.
Index reach_of(const AttentionProblem& problem);
// Of forward, in multiply-adds. Reading a key takes about as long as two more queries.
double work_of(const AttentionProblem& problem);

// Element [b, head] of a tensor that broadcasts to [B, heads].
float head_value(const AttentionProblem& problem, const TensorView& view, Index heads, Index b,
                 Index head, float absent);

}  // namespace kernvet::cpu
