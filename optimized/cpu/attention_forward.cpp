// Online softmax. For each tile of keys:
//   s = scores     top' = max(top, max s)     rescale = exp(top - top')     w = exp(s - top')
//   total = total · rescale + Σ w             sums = sums · rescale + vᵀ (w · dropout)
// and at the end out = sums / total, lse = top + ln total. A sink is a first key with no value.
#include <algorithm>
#include <cmath>
#include <limits>

#include "optimized/cpu/attention.h"
#include "optimized/cpu/attention_tile.h"
#include "optimized/cpu/tile_product.h"
#include "reference/spec/checks.h"

namespace kernvet::cpu {
namespace {

class ForwardWorker {
 public:
  ForwardWorker(const AttentionProblem& problem, Carver& scratch)
      : problem_(problem),
        args_(problem.args),
        tile_(problem, scratch),
        sums_(scratch.take(problem.value_dim * kTileRows)) {}

  void run(const RowSpan& span) {
    tile_.load(span);
    start(span);
    const KeyRange keys = span.keys(problem_);
    for (Index key = keys.first; key < keys.end; key += kTileKeys) {
      add_keys(tile_.extent(key, keys.end));
    }
    finish(span);
    for (Index key = 0; args_.keep_out && key < problem_.longest_keys; key += kTileKeys) {
      const TileExtent extent = tile_.extent(key, problem_.longest_keys);
      tile_.scatter_scores(tile_.compute_dropout(extent), extent, args_.keep_out);
    }
  }

 private:
  void start(const RowSpan& span) {
    constexpr float kNothing = -std::numeric_limits<float>::infinity();
    running_.top.fill(kNothing);
    running_.total.fill(0);
    for (Index row = 0; args_.sinks && row < span.rows; ++row) {
      running_.top[row] = widen_one(Rows(args_.sinks).at(0, span.head(row)));
      running_.total[row] = running_.top[row] == kNothing ? 0 : 1;
    }
    std::fill_n(sums_, problem_.value_dim * kTileRows, 0.0F);
  }

  void add_keys(const TileExtent& extent) {
    if (!tile_.compute_scores(extent)) return;
    softmax_step(tile_.scores(), extent, tile_.dropout(), running_);
    const FloatRows values = tile_.values(extent);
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
  float* sums_;  // [Dv][lane]
};

}  // namespace

void attention_forward(const AttentionArgs& args, Workspace& workspace) {
  const AttentionProblem problem = accept(args);
  Checks("attention").present("out", args.out);
  const Index group = problem.group();
  const Index tiles = ceil_div(problem.longest_queries * group, kTileRows);
  const Index tasks = problem.batch * problem.kv_heads * tiles;
  const PerWorker<ForwardWorker, AttentionProblem> workers(problem, tasks);
  float* scratch = workspace.reserve(workers.floats());
  parallel_for(tasks, [&](Index task, int worker) {
    // Late queries first: under a causal mask they have the most work.
    const Index unit = task / tiles, tile = tiles - 1 - task % tiles;
    const RowSpan span = RowSpan::of_tiles(problem, unit / problem.kv_heads,
                                           unit % problem.kv_heads * group, group, tile);
    if (span.rows > 0) workers.make(scratch, worker).run(span);
  });
}

}  // namespace kernvet::cpu
