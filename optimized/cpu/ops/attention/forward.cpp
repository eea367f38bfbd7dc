// Online softmax. For each tile of keys:
//   s = scores     top' = max(top, max s)     rescale = exp(top - top')     w = exp(s - top')
//   total = total · rescale + Σ w             sums = sums · rescale + vᵀ (w · dropout)
// and at the end out = sums / total, lse = top + ln total. A sink is a first key with no value.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "optimized/cpu/blocks/row_math.h"
#include "optimized/cpu/blocks/tile_product.h"
#include "optimized/cpu/ops/attention.h"
#include "optimized/cpu/ops/attention/tile.h"
#include "reference/spec/checks.h"

namespace kernvet::cpu {
namespace {

constexpr float kNothing = -std::numeric_limits<float>::infinity();
constexpr Index kLeastKeysPerPart = 1024;
constexpr Index kMostHeads = 8;  // KV heads of one task

// What a part of the keys leaves for each row: top, total, and then the sums.
Index saved_width(const AttentionProblem& problem) { return 2 + problem.value_dim; }

class ForwardWorker {
 public:
  ForwardWorker(const AttentionProblem& problem, Carver& scratch)
      : problem_(problem),
        args_(problem.args),
        width_(problem.value_dim),
        tile_(problem, scratch),
        sums_(tile_.sums()),
        lane_sums_(scratch.take(width_ * kTileRows)) {}

  void begin(const RowSpan& span, bool with_sinks) {
    tile_.load(span, /*keeps_queries=*/false);
    rows_ = span.rows;
    running_.top.fill(kNothing);
    running_.total.fill(0);
    for (Index row = 0; with_sinks && args_.sinks && row < span.rows; ++row) {
      running_.top[row] = widen_one(Rows(args_.sinks).at(0, span.head(row)));
      running_.total[row] = running_.top[row] == kNothing ? 0 : 1;
    }
  }

  // `heads` have begun on the same queries of neighbouring KV heads.
  static void sum_keys(std::span<ForwardWorker> heads, KeyRange keys) {
    if (!heads[0].tile_.has_few_rows()) {
      for (ForwardWorker& head : heads) head.sum_in_lanes(keys);
      return;
    }
    for (ForwardWorker& head : heads) std::fill_n(head.sums_, head.rows_ * head.width_, 0.0F);
    for (Index key = keys.first; key < keys.end;) key += add_to_rows(heads, key, keys.end);
  }

  void save(float* part) const {
    for (Index row = 0; row < rows_; ++row, part += saved_width(problem_)) {
      part[0] = running_.top[row];
      part[1] = running_.total[row];
      std::copy_n(sums_ + row * width_, width_, part + 2);
    }
  }

  // In order, each part counting with exp(its top - the largest top).
  void merge(const RowSpan& span, const float* saved, Index parts, Index stride) {
    begin(span, /*with_sinks=*/false);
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
  void sum_in_lanes(KeyRange keys) {
    bool has_sums = false;
    for (Index key = keys.first; key < keys.end; key += kTileKeys)
      has_sums = add_to_lanes(tile_.extent(key, keys.end), has_sums);
    if (!has_sums) std::fill_n(lane_sums_, width_ * kTileRows, 0.0F);
    transpose(lane_sums_, kTileRows, width_, rows_, sums_, width_);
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
  static Index add_to_rows(std::span<ForwardWorker> heads, Index key, Index end) {
    const TileExtent extent{key, std::min(kRowKeys, end - key), kLanePad};
    if (!heads[0].tile_.is_plain(extent)) {
      const TileExtent shorter = heads[0].tile_.extent(key, end);
      for (ForwardWorker& head : heads) head.add_tile_to_rows(shorter);
      return shorter.keys;
    }
    std::array<QueryTile*, kMostHeads> all_tiles{};
    std::ranges::transform(heads, all_tiles.begin(),
                           [](ForwardWorker& head) { return &head.tile_; });
    const std::span tiles(all_tiles.data(), heads.size());
    QueryTile::compute_row_products(tiles, extent);
    for (ForwardWorker& head : heads) {
      softmax_row_step(head.tile_.row_products(), head.rows_, extent.keys, head.running_);
      head.rescale_rows();
    }
    QueryTile::add_values(tiles, extent, /*is_plain=*/true);
    return extent.keys;
  }

  void add_tile_to_rows(const TileExtent& extent) {
    if (!tile_.compute_scores(extent)) return;
    softmax_step(tile_.scores(), extent, tile_.dropout(), running_);
    rescale_rows();
    QueryTile::add_values(std::array{&tile_}, extent, /*is_plain=*/false);
  }

  void rescale_rows() {
    multiply_blocks(sums_, rows_ * width_, width_, running_.rescale.data(), sums_);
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
  Index rows_ = 0;
  RunningSoftmax running_;  // set by begin
  float* sums_;             // [row][Dv]
  float* lane_sums_;        // with many rows, [Dv][lane] until the last key
};

KeyRange part_of(KeyRange keys, Index part, Index parts) {
  const Index each = round_up(ceil_div(keys.end - keys.first, parts), kTileKeys);
  return {keys.first + part * each, std::min(keys.first + (part + 1) * each, keys.end)};
}

// How many KV heads a task takes. One head's share of a short page is too little for memory to
// stream, but the heads lie side by side. This changes no bit, so it may follow the threads.
Index heads_of_task(const AttentionProblem& problem, Index parts) {
  if (!problem.paged() || problem.page > kShortPage ||
      problem.longest_queries * problem.group() > kFewRows)
    return 1;
  Index heads =
      std::clamp<Index>(problem.batch * problem.kv_heads * parts / (2 * threads()), 1, kMostHeads);
  while (problem.kv_heads % heads != 0) --heads;
  return heads;
}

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
  const Index heads = heads_of_task(problem, parts);
  const PerWorker<ForwardWorker, AttentionProblem> workers(problem, tasks * parts);
  const Index stride = std::min(problem.longest_queries * group, kTileRows) * saved_width(problem);
  float* scratch =
      workspace.reserve(heads * workers.floats() + (parts > 1 ? tasks * parts * stride : 0));
  float* saved = scratch + heads * workers.floats();
  const auto span_of = [&](Index task) {
    // Late queries first: under a causal mask they have the most work.
    const Index unit = task / tiles, tile = tiles - 1 - task % tiles;
    return RowSpan::of_tiles(problem, unit / problem.kv_heads, unit % problem.kv_heads * group,
                             group, tile);
  };
  // Each row of keep_out is written whole, however few keys it sees.
  const double work = work_of(problem) + (args.keep_out ? args.keep_out.elements() : 0);
  parallel_for(tasks / heads * parts, work, [&](Index index, int thread) {
    const Index first = index / parts * heads, part = index % parts;
    if (span_of(first).rows == 0) return;
    const auto sum = [&](std::span<ForwardWorker> own) {
      for (Index i = 0; i < heads; ++i) own[i].begin(span_of(first + i), /*with_sinks=*/part == 0);
      ForwardWorker::sum_keys(own, part_of(span_of(first).keys(problem), part, parts));
      for (Index i = 0; i < heads; ++i)
        parts == 1 ? own[i].write(span_of(first + i))
                   : own[i].save(saved + ((first + i) * parts + part) * stride);
    };
    const auto worker = [&](Index i) {
      return workers.make(scratch + i * workers.floats(), thread);
    };
    if (heads == 1) {
      ForwardWorker alone = worker(0);
      return sum({&alone, 1});
    }
    // Those past `heads` are never used.
    [&]<Index... kEach>(std::integer_sequence<Index, kEach...>) {
      ForwardWorker several[] = {worker(kEach % heads)...};
      sum(std::span(several).first(heads));
    }
    (std::make_integer_sequence<Index, kMostHeads>());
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
