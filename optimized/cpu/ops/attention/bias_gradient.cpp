// d_bias = d_s, summed over the axes that bias is broadcast along. A task owns up to kTileRows rows
// of d_bias and visits, in order, every sequence, head and query that adds to them.
#include <algorithm>
#include <numeric>

#include "optimized/cpu/ops/attention/gradient_tile.h"

namespace kernvet::cpu {
namespace {

// An axis of the scores: each task takes one index of it, or all of them if bias is broadcast.
struct Axis {
  Index size;
  bool summed;

  Index tasks() const { return summed ? 1 : size; }
  Index first(Index task) const { return summed ? 0 : task; }
  Index end(Index task) const { return summed ? size : task + 1; }
};

struct BiasAxes {
  TensorView d_bias;  // [B or 1, Hq or 1, rows or 1, keys or 1]
  Axis batch{}, heads{}, tiles{}, keys{};

  explicit BiasAxes(const AttentionProblem& problem) : d_bias(problem.args.d_bias) {
    while (d_bias.rank() < 4) d_bias = d_bias.with_axis(0);
    const Shape& own = d_bias.shape;
    batch = {problem.batch, own[problem.packed() ? 2 : 0] == 1};
    heads = {problem.query_heads, own[1] == 1};
    tiles = {ceil_div(problem.longest_queries, kTileRows), own[2] == 1};
    keys = {problem.longest_keys, own[3] == 1};
  }
  Index tasks() const { return batch.tasks() * heads.tasks() * tiles.tasks(); }
};

class BiasWorker {
 public:
  BiasWorker(const AttentionProblem& problem, Carver& scratch)
      : problem_(problem),
        axes_(problem),
        tile_(problem, scratch),
        sums_(scratch.take(axes_.keys.tasks() * kTileRows)),
        row_(scratch.take(axes_.keys.tasks())) {}

  void run(Index task, const TensorView& delta) {
    const Index tile = task % axes_.tiles.tasks(), unit = task / axes_.tiles.tasks();
    const Index head = unit % axes_.heads.tasks(), b = unit / axes_.heads.tasks();
    std::fill_n(sums_, axes_.keys.tasks() * kTileRows, 0.0F);
    for (Index each_b = axes_.batch.first(b); each_b < axes_.batch.end(b); ++each_b) {
      for (Index h = axes_.heads.first(head); h < axes_.heads.end(head); ++h) {
        for (Index t = axes_.tiles.first(tile); t < axes_.tiles.end(tile); ++t) {
          add(RowSpan::of_tiles(problem_, each_b, h, 1, t), delta);
        }
      }
    }
    write(b, head, tile);
  }

 private:
  void add(const RowSpan& span, const TensorView& delta) {
    if (span.rows == 0) return;
    tile_.load(span, delta);
    const KeyRange keys = span.keys(problem_);
    for (Index key = keys.first; key < keys.end; key += kTileKeys) {
      const TileExtent extent = tile_.queries().extent(key, keys.end);
      if (!tile_.compute(extent, false)) continue;
      for (Index j = 0; j < extent.keys; ++j) {
        float* sums = sums_ + (axes_.keys.summed ? 0 : key + j) * kTileRows;
        const float* d_scores = tile_.d_scores() + j * kTileRows;
        for (Index lane = 0; lane < span.rows; ++lane) sums[lane] += d_scores[lane];
      }
    }
  }

  void write(Index b, Index head, Index tile) {
    const Index width = axes_.keys.tasks();
    if (axes_.tiles.summed) {
      for (Index j = 0; j < width; ++j) {
        row_[j] = std::accumulate(sums_ + j * kTileRows, sums_ + (j + 1) * kTileRows, 0.0F);
      }
      return narrow(row_, 0, 1, width, HeadRows(axes_.d_bias, b, 0).at(head, 0));
    }
    const RowSpan span = RowSpan::of_tiles(problem_, b, head, 1, tile);
    const HeadRows target(axes_.d_bias, b, span.sequence.first_query);
    for (Index lane = 0; lane < span.rows; ++lane) {
      for (Index j = 0; j < width; ++j) row_[j] = sums_[j * kTileRows + lane];
      narrow(row_, 0, 1, width, target.at(head, span.query(lane)));
    }
  }

  const AttentionProblem& problem_;
  BiasAxes axes_;
  GradientTile tile_;
  float* sums_;  // [key][lane]
  float* row_;
};

}  // namespace

Index bias_gradient_floats(const AttentionProblem& problem) {
  return PerWorker<BiasWorker, AttentionProblem>(problem, BiasAxes(problem).tasks()).floats();
}

void bias_gradient(const AttentionProblem& problem, const TensorView& delta, float* scratch) {
  const Index tasks = BiasAxes(problem).tasks();
  const PerWorker<BiasWorker, AttentionProblem> workers(problem, tasks);
  parallel_for(tasks, 2 * work_of(problem) + problem.args.d_bias.elements(),
               [&](Index task, int worker) { workers.make(scratch, worker).run(task, delta); });
}

}  // namespace kernvet::cpu
