// Online softmax. For each tile of keys:
//   s = scores     top' = max(top, max s)     rescale = exp(top - top')     w = exp(s - top')
//   total = total · rescale + Σ w             sums = sums · rescale + vᵀ (w · dropout)
// and at the end out = sums / total, lse = top + ln total. A sink is a first key with no value.
#include <algorithm>
#include <cmath>
#include <limits>

#include "optimized/cpu/blocks/tile_product.h"
#include "optimized/cpu/ops/attention.h"
#include "optimized/cpu/ops/attention/tile.h"
#include "reference/spec/checks.h"

namespace kernvet::cpu {
namespace {

constexpr float kNothing = -std::numeric_limits<float>::infinity();
constexpr Index kWantedForwardTasks = 16;
constexpr Index kLeastKeysPerPart = 1024;

// What a part of the keys leaves: top and total by lane, then sums as [Dv][lane].
Index part_floats(const AttentionProblem& problem) { return (2 + problem.value_dim) * kTileRows; }

class ForwardWorker {
 public:
  ForwardWorker(const AttentionProblem& problem, Carver& scratch)
      : problem_(problem),
        args_(problem.args),
        tile_(problem, scratch),
        sums_(scratch.take(problem.value_dim * kTileRows)),
        row_sums_(scratch.take(kFewColumns * problem.value_dim)) {}

  void sum_keys(const RowSpan& span, Index part, Index parts) {
    const Index width = problem_.value_dim;
    tile_.load(span);
    start(span, part == 0);
    std::fill_n(row_sums_, kFewColumns * width, 0.0F);
    const KeyRange keys = span.keys(problem_);
    const Index each = round_up(ceil_div(keys.end - keys.first, parts), kTileKeys);
    const Index first = keys.first + part * each, end = std::min(first + each, keys.end);
    for (Index key = first; key < end; key += kTileKeys)
      add_keys(tile_.extent(key, end), span.rows);
    if (tile_.has_few_rows()) transpose(row_sums_, width, span.rows, width, sums_, kTileRows);
  }

  void save(float* part) const {
    std::ranges::copy(running_.top, part);
    std::ranges::copy(running_.total, part + kTileRows);
    std::copy_n(sums_, problem_.value_dim * kTileRows, part + 2 * kTileRows);
  }

  // In order, each part counting with exp(its top - the largest top).
  void merge(const RowSpan& span, const float* saved, Index parts) {
    const Index stride = part_floats(problem_);
    tile_.load(span);
    start(span, false);
    for (Index row = 0; row < span.rows; ++row) {
      float& top = running_.top[row];
      for (Index part = 0; part < parts; ++part) top = std::max(top, saved[part * stride + row]);
      for (Index part = 0; part < parts && top != kNothing; ++part) {
        const float* own = saved + part * stride + row;
        const float weight = std::exp(own[0] - top);
        running_.total[row] += weight * own[kTileRows];
        for (Index c = 0; c < problem_.value_dim; ++c)
          sums_[c * kTileRows + row] += weight * own[(2 + c) * kTileRows];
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
    std::fill_n(sums_, problem_.value_dim * kTileRows, 0.0F);
  }

  void add_keys(const TileExtent& extent, Index rows) {
    if (!tile_.compute_scores(extent)) return;
    softmax_step(tile_.scores(), extent, tile_.dropout(), running_);
    const FloatRows values = tile_.values(extent);
    if (tile_.has_few_rows()) return add_to_rows(values, extent.keys, rows);
    multiply({.a = values.data,
              .a_row_stride = 1,
              .a_depth_stride = values.stride,
              .b = tile_.scores(),
              .b_stride = kTileRows,
              .c = sums_,
              .c_stride = kTileRows,
              .rows = problem_.value_dim,
              .columns = extent.lanes,
              .depth = extent.keys,
              .accumulate = true,
              .rescale = running_.rescale.data()});
  }

  void add_to_rows(const FloatRows& values, Index keys, Index rows) {
    const Index width = problem_.value_dim;
    for (Index row = 0; row < rows; ++row) {
      for (Index c = 0; c < width; ++c) row_sums_[row * width + c] *= running_.rescale[row];
    }
    multiply({.a = tile_.scores(),
              .a_row_stride = 1,
              .a_depth_stride = kTileRows,
              .b = values.data,
              .b_stride = values.stride,
              .c = row_sums_,
              .c_stride = width,
              .rows = rows,
              .columns = width,
              .depth = keys,
              .accumulate = true});
  }

  void finish(const RowSpan& span) {
    const float v_scale = head_value(problem_, args_.v_scale, problem_.kv_heads, span.b,
                                     span.first_head / problem_.group(), 1);
    const HeadRows lse_rows(problem_.by_row(args_.lse), span.b, span.sequence.first_query);
    PerLane<float> factors{};
    for (Index row = 0; row < span.rows; ++row) {
      const float total = running_.total[row];
      factors[row] = total == 0 ? 0 : v_scale / total;
      const float lse = running_.top[row] + std::log(total);
      if (lse_rows) narrow(&lse, 0, 1, 1, lse_rows.at(span.head(row), span.query(row)));
    }
    tile_.scatter(sums_, factors, args_.out);
  }

  const AttentionProblem& problem_;
  const AttentionArgs& args_;
  QueryTile tile_;
  RunningSoftmax running_{};
  float* sums_;      // [Dv][lane]
  float* row_sums_;  // with few rows, [lane][Dv] until the end
};

}  // namespace

void attention_forward(const AttentionArgs& args, Workspace& workspace) {
  const AttentionProblem problem = accept(args);
  Checks("attention").present("out", args.out);
  const Index group = problem.group();
  const Index tiles = ceil_div(problem.longest_queries * group, kTileRows);
  const Index tasks = problem.batch * problem.kv_heads * tiles;
  // A few tiles of rows against many keys would leave threads idle.
  const Index parts = std::clamp<Index>(problem.longest_keys / kLeastKeysPerPart, 1,
                                        ceil_div(kWantedForwardTasks, std::max<Index>(tasks, 1)));
  const PerWorker<ForwardWorker, AttentionProblem> workers(problem, tasks * parts);
  const Index stride = part_floats(problem);
  float* scratch = workspace.reserve(workers.floats() + (parts > 1 ? tasks * parts * stride : 0));
  float* saved = scratch + workers.floats();
  const auto span_of = [&](Index task) {
    // Late queries first: under a causal mask they have the most work.
    const Index unit = task / tiles, tile = tiles - 1 - task % tiles;
    return RowSpan::of_tiles(problem, unit / problem.kv_heads, unit % problem.kv_heads * group,
                             group, tile);
  };
  parallel_for(tasks * parts, [&](Index index, int thread) {
    const RowSpan span = span_of(index / parts);
    if (span.rows == 0) return;
    ForwardWorker worker = workers.make(scratch, thread);
    worker.sum_keys(span, index % parts, parts);
    parts == 1 ? worker.write(span) : worker.save(saved + index * stride);
  });
  parallel_for(parts == 1 ? 0 : tasks, [&](Index task, int thread) {
    const RowSpan span = span_of(task);
    if (span.rows == 0) return;
    ForwardWorker worker = workers.make(scratch, thread);
    worker.merge(span, saved + task * parts * stride, parts);
    worker.write(span);
  });
}

}  // namespace kernvet::cpu
