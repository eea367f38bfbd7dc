// Online softmax. For each tile of keys:
//   s = scores     top' = max(top, max s)     rescale = exp(top - top')     w = exp(s - top')
//   total = total · rescale + Σ w             sums = sums · rescale + vᵀ (w · dropout)
// and at the end out = sums / total, lse = top + ln total. A sink is a first key with no value.
#include <algorithm>
#include <cmath>
#include <limits>

#include "optimized/cpu/blocks/row_math.h"
#include "optimized/cpu/blocks/tile_product.h"
#include "optimized/cpu/ops/attention.h"
#include "optimized/cpu/ops/attention/tile.h"
#include "reference/spec/checks.h"

namespace kernvet::cpu {
namespace {

constexpr float kNothing = -std::numeric_limits<float>::infinity();
constexpr Index kLeastKeysPerPart = 1024;

// What a part of the keys leaves for each row: top, total, and then the sums.
Index saved_width(const AttentionProblem& problem) { return 2 + problem.value_dim; }

class ForwardWorker {
 public:
  ForwardWorker(const AttentionProblem& problem, Carver& scratch)
      : problem_(problem),
        args_(problem.args),
        width_(problem.value_dim),
        tile_(problem, scratch),
        sums_(scratch.take(kTileRows * width_)),
        lane_sums_(scratch.take(width_ * kTileRows)) {}

  void sum_keys(const RowSpan& span, Index part, Index parts) {
    tile_.load(span, /*keeps_queries=*/false);
    start(span, part == 0);
    const KeyRange keys = span.keys(problem_);
    const Index each = round_up(ceil_div(keys.end - keys.first, parts), kTileKeys);
    const Index first = keys.first + part * each, end = std::min(first + each, keys.end);
    if (tile_.has_few_rows()) {
      std::fill_n(sums_, span.rows * width_, 0.0F);
      for (Index key = first; key < end;) key += add_to_rows(key, end, span.rows);
      return;
    }
    bool has_sums = false;
    for (Index key = first; key < end; key += kTileKeys)
      has_sums = add_to_lanes(tile_.extent(key, end), has_sums);
    if (!has_sums) std::fill_n(lane_sums_, width_ * kTileRows, 0.0F);
    transpose(lane_sums_, kTileRows, width_, span.rows, sums_, width_);
  }

  void save(Index rows, float* part) const {
    for (Index row = 0; row < rows; ++row, part += saved_width(problem_)) {
      part[0] = running_.top[row];
      part[1] = running_.total[row];
      std::copy_n(sums_ + row * width_, width_, part + 2);
    }
  }

  // In order, each part counting with exp(its top - the largest top).
  void merge(const RowSpan& span, const float* saved, Index parts, Index stride) {
    tile_.load(span, /*keeps_queries=*/false);
    start(span, false);
    std::fill_n(sums_, span.rows * width_, 0.0F);
    for (Index row = 0; row < span.rows; ++row, saved += saved_width(problem_)) {
      float& top = running_.top[row];
      float* sums = sums_ + row * width_;
      for (Index part = 0; part < parts; ++part) top = std::max(top, saved[part * stride]);
      for (Index part = 0; part < parts && top != kNothing; ++part) {
        const float* own = saved + part * stride;
        const float weight = std::exp(own[0] - top);
        running_.total[row] += weight * own[1];
        for (Index c = 0; c < width_; ++c) sums[c] += weight * own[2 + c];
      }
    }
  }

  void write(const RowSpan& span) {
    finish(span);
    for (Index key = 0; args_.keep_out && key < problem_.longest_keys; key += kTileKeys) {
      const TileExtent extent = tile_.extent(key, problem_.longest_keys);
      tile_.scatter_scores(tile_.compute_dropout(extent), extent, args_.keep_out);
    }
  }

 private:
  void start(const RowSpan& span, bool with_sinks) {
    running_.top.fill(kNothing);
    running_.total.fill(0);
    for (Index row = 0; with_sinks && args_.sinks && row < span.rows; ++row) {
      running_.top[row] = widen_one(Rows(args_.sinks).at(0, span.head(row)));
      running_.total[row] = running_.top[row] == kNothing ? 0 : 1;
    }
  }

  // Returns whether `lane_sums_` holds anything yet.
  bool add_to_lanes(const TileExtent& extent, bool has_sums) {
    if (!tile_.compute_scores(extent)) return has_sums;
    softmax_step(tile_.scores(), extent, tile_.dropout(), running_);
    const FloatRows values = tile_.values(extent);
    multiply({.a = values.data,
              .a_row_stride = 1,
              .a_depth_stride = values.stride,
              .b = tile_.scores(),
              .b_stride = kTileRows,
              .c = lane_sums_,
              .c_stride = kTileRows,
              .rows = width_,
              .columns = extent.lanes,
              .depth = extent.keys,
              .accumulate = has_sums,
              .rescale = running_.rescale.data()});
    return true;
  }

  // Returns how many keys it took. Only those that need more than q·k go through a tile.
  Index add_to_rows(Index key, Index end, Index rows) {
    TileExtent extent{key, std::min(kRowKeys, end - key), kLanePad};
    const bool is_plain = tile_.is_plain(extent);
    float* weights = is_plain ? tile_.row_products(extent) : tile_.scores();
    if (is_plain) {
      softmax_row_step(weights, rows, extent.keys, running_);
    } else {
      extent = tile_.extent(key, end);
      if (!tile_.compute_scores(extent)) return extent.keys;
      softmax_step(weights, extent, tile_.dropout(), running_);
    }
    multiply_blocks(sums_, rows * width_, width_, running_.rescale.data(), sums_);
    tile_.add_values(weights, is_plain ? kRowStride : 1, is_plain ? 1 : kTileRows, extent, sums_);
    return extent.keys;
  }

  void finish(const RowSpan& span) {
    const float v_scale = head_value(problem_, args_.v_scale, problem_.kv_heads, span.b,
                                     span.first_head / problem_.group(), 1);
    const HeadRows lse_rows(problem_.by_row(args_.lse), span.b, span.sequence.first_query);
    PerLane<float> factors{};
    for (Index row = 0; row < span.rows; ++row) {
      const float total = running_.total[row];
      factors[row] = total == 0 ? 0 : v_scale / total;
      if (!lse_rows) continue;
      const float lse = running_.top[row] + std::log(total);
      narrow(&lse, 0, 1, 1, lse_rows.at(span.head(row), span.query(row)));
    }
    multiply_blocks(sums_, span.rows * width_, width_, factors.data(), sums_);
    tile_.scatter(sums_, args_.out);
  }

  const AttentionProblem& problem_;
  const AttentionArgs& args_;
  const Index width_;  // Dv
  QueryTile tile_;
  RunningSoftmax running_;  // set by start
  float* sums_;             // [row][Dv]
  float* lane_sums_;        // with many rows, [Dv][lane] until the last key
};

}  // namespace

void attention_forward(const AttentionArgs& args, Workspace& workspace) {
  const AttentionProblem problem = accept(args);
  Checks("attention").present("out", args.out);
  const Index group = problem.group();
  const Index tiles = ceil_div(problem.longest_queries * group, kTileRows);
  const Index tasks = problem.batch * problem.kv_heads * tiles;
  // A few tiles of rows against many keys would leave threads idle.
  const Index parts = std::clamp<Index>(reach_of(problem) / kLeastKeysPerPart, 1,
                                        ceil_div(kWantedTasks, std::max<Index>(tasks, 1)));
  const PerWorker<ForwardWorker, AttentionProblem> workers(problem, tasks * parts);
  const Index stride = std::min(problem.longest_queries * group, kTileRows) * saved_width(problem);
  float* scratch = workspace.reserve(workers.floats() + (parts > 1 ? tasks * parts * stride : 0));
  float* saved = scratch + workers.floats();
  const auto span_of = [&](Index task) {
    // Late queries first: under a causal mask they have the most work.
    const Index unit = task / tiles, tile = tiles - 1 - task % tiles;
    return RowSpan::of_tiles(problem, unit / problem.kv_heads, unit % problem.kv_heads * group,
                             group, tile);
  };
  // Each row of keep_out is written whole, however few keys it sees.
  const double work = work_of(problem) + (args.keep_out ? args.keep_out.elements() : 0);
  parallel_for(tasks * parts, work, [&](Index index, int thread) {
    const RowSpan span = span_of(index / parts);
    if (span.rows == 0) return;
    ForwardWorker worker = workers.make(scratch, thread);
    worker.sum_keys(span, index % parts, parts);
    parts == 1 ? worker.write(span) : worker.save(span.rows, saved + index * stride);
  });
  if (parts == 1) return;
  // Merging costs some ten multiply-adds for each saved element.
  parallel_for(tasks, 10.0 * tasks * parts * stride, [&](Index task, int thread) {
    const RowSpan span = span_of(task);
    if (span.rows == 0) return;
    ForwardWorker worker = workers.make(scratch, thread);
    worker.merge(span, saved + task * parts * stride, parts, stride);
    worker.write(span);
  });
}

}  // namespace kernvet::cpu
