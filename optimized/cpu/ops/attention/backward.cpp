// Backward in three stages, after Composable Kernel:
//   1. delta_i = d_out_i · out_i                    d_sinks_h = -Σ_i exp(sinks_h - lse_i) · delta_i
//   2. tile by tile, with p recomputed from lse and d_s = p · (d_out vᵀ · dropout - delta):
//        d_v += (p · dropout)ᵀ d_out       d_k += scale · d_sᵀ q       d_q += scale · d_s k
//   3. sum the partial results in order, and convert them.
// Composable Kernel's tasks own keys and leave d_q partial. Here they own queries, whose tiles are
// the ones that need packing, so d_q is complete after stage 2 and d_k and d_v are partial. The
// rows of a KV head are split into a few parts chosen from the shape, each with its own f32 sums.
#include <algorithm>
#include <cmath>

#include "optimized/cpu/blocks/matrix_view.h"
#include "optimized/cpu/blocks/row_math.h"
#include "optimized/cpu/blocks/tile_product.h"
#include "optimized/cpu/ops/attention.h"
#include "optimized/cpu/ops/attention/gradient_tile.h"
#include "reference/spec/checks.h"

namespace kernvet::cpu {
namespace {

constexpr Index kWantedBackwardTasks = 16;
constexpr Index kLeastTilesPerPart = 8;  // fewer would not pay for clearing and summing a part

struct Parts {
  const AttentionProblem& problem;
  Index units = problem.batch * problem.kv_heads;
  Index tiles = ceil_div(problem.longest_queries * problem.group(), kTileRows);
  Index count = std::clamp<Index>(tiles / kLeastTilesPerPart, 1,
                                  ceil_div(kWantedBackwardTasks, std::max<Index>(units, 1)));
  Index tiles_each = ceil_div(tiles, count);
  Index k_stride = round_up(problem.head_dim, kLanePad);
  Index v_stride = round_up(problem.value_dim, kLanePad);

  Index tasks() const { return units * count; }
  // A part's sums: d_k [key][k_stride], then d_v [key][v_stride].
  Index floats_each() const { return problem.longest_keys * (k_stride + v_stride); }
  Index v_offset() const { return problem.longest_keys * k_stride; }
  RowSpan tile_span(Index unit, Index first, Index tile_count) const {
    const Index group = problem.group();
    return RowSpan::of_tiles(problem, unit / problem.kv_heads, unit % problem.kv_heads * group,
                             group, first, tile_count);
  }
  RowSpan span(Index unit, Index part) const {
    return tile_span(unit, part * tiles_each, tiles_each);
  }
};

void compute_delta(const AttentionProblem& problem, const TensorView& delta) {
  constexpr Index kChunk = 256;
  const AttentionArgs& args = problem.args;
  const Index blocks = ceil_div(problem.longest_queries, 4 * kTileRows);
  parallel_for(problem.batch * problem.query_heads * blocks, [&](Index task, int) {
    const Index unit = task / blocks, b = unit / problem.query_heads,
                h = unit % problem.query_heads;
    const RowSpan span = RowSpan::of_tiles(problem, b, h, 1, task % blocks * 4, 4);
    const HeadRows out(problem.by_head(args.out), b, span.sequence.first_query);
    const HeadRows d_out(problem.by_head(args.d_out), b, span.sequence.first_query);
    const HeadRows target(problem.by_row(delta), b, span.sequence.first_query);
    for (Index i = span.first_row; i < span.first_row + span.rows; ++i) {
      float total = 0;
      for (Index c = 0; c < problem.value_dim; c += kChunk) {
        const Index width = std::min(kChunk, problem.value_dim - c);
        std::array<float, kChunk> left, right;
        total += dot(read_row(out.at(h, i).at(0, c), width, left.data()),
                     read_row(d_out.at(h, i).at(0, c), width, right.data()), width);
      }
      *target.at(h, i).floats() = total;
    }
  });
}

void compute_d_sinks(const AttentionProblem& problem, const TensorView& delta) {
  const AttentionArgs& args = problem.args;
  parallel_for(problem.query_heads, [&](Index h, int) {
    const double sink = widen_one(Rows(args.sinks).at(0, h));
    double total = 0;
    for (Index b = 0; b < problem.batch && !std::isinf(sink); ++b) {
      const Sequence sequence = problem.sequence(b);
      const HeadRows lse(problem.by_row(args.lse), b, sequence.first_query);
      const HeadRows deltas(problem.by_row(delta), b, sequence.first_query);
      for (Index i = 0; i < sequence.queries; ++i) {
        total -= std::exp(sink - widen_one(lse.at(h, i))) * widen_one(deltas.at(h, i));
      }
    }
    const auto result = static_cast<float>(total);
    narrow(&result, 0, 1, 1, Rows(args.d_sinks).at(0, h));
  });
}

class BackwardWorker {
 public:
  BackwardWorker(const AttentionProblem& problem, Carver& scratch)
      : parts_{problem},
        args_(problem.args),
        tile_(problem, scratch),
        d_q_(scratch.take(problem.head_dim * kTileRows)),
        row_(scratch.take(std::max(parts_.k_stride, parts_.v_stride))) {}

  // Stage 2.
  void sum_part(Index unit, Index part, const TensorView& delta, float* sums) {
    const KeyRange keys = parts_.span(unit, part).keys(parts_.problem);
    float* d_k = sums;
    float* d_v = sums + parts_.v_offset();
    std::fill(d_k + keys.first * parts_.k_stride, d_k + keys.end * parts_.k_stride, 0.0F);
    std::fill(d_v + keys.first * parts_.v_stride, d_v + keys.end * parts_.v_stride, 0.0F);
    for (Index tile = 0; tile < parts_.tiles_each; ++tile) {
      const RowSpan span = parts_.tile_span(unit, part * parts_.tiles_each + tile, 1);
      if (span.rows > 0) add_queries(span, delta, d_k, d_v);
    }
  }

  // Stage 3, for keys [first, end) of a unit whose parts' sums lie end to end.
  void write_keys(Index unit, const float* sums, Index first, Index end) {
    const auto scale = static_cast<float>(parts_.problem.scale);
    if (args_.d_k) reduce(unit, sums, parts_.k_stride, {first, end}, scale, args_.d_k);
    if (args_.d_v)
      reduce(unit, sums + parts_.v_offset(), parts_.v_stride, {first, end}, 1, args_.d_v);
  }

 private:
  void add_queries(const RowSpan& span, const TensorView& delta, float* d_k, float* d_v) {
    const AttentionProblem& problem = parts_.problem;
    tile_.load(span, delta);
    std::fill_n(d_q_, problem.head_dim * kTileRows, 0.0F);
    const KeyRange keys = span.keys(problem);
    for (Index key = keys.first; key < keys.end; key += kTileKeys) {
      const TileExtent extent = tile_.queries().extent(key, keys.end);
      if (!tile_.compute(extent, true)) continue;
      if (args_.d_v)
        add_to_keys(tile_.weights(), tile_.d_out(), parts_.v_stride, extent, span, d_v);
      if (args_.d_k) {
        add_to_keys(tile_.d_scores(), tile_.queries().queries(), parts_.k_stride, extent, span,
                    d_k);
      }
      if (!args_.d_q) continue;
      const FloatRows k = tile_.queries().keys();
      multiply({.a = k.data,
                .a_row_stride = 1,
                .a_depth_stride = k.stride,
                .b = tile_.d_scores(),
                .b_stride = kTileRows,
                .c = d_q_,
                .c_stride = kTileRows,
                .rows = problem.head_dim,
                .columns = extent.lanes,
                .depth = extent.keys,
                .accumulate = true});
    }
    PerLane<float> scales;
    scales.fill(static_cast<float>(problem.scale));
    if (args_.d_q) tile_.queries().scatter(d_q_, scales, args_.d_q);
  }

  // sums[key][:] += Σ_lane tile[key][lane] · rows[lane][:]
  static void add_to_keys(const float* tile, const float* rows, Index stride,
                          const TileExtent& extent, const RowSpan& span, float* sums) {
    multiply({.a = tile,
              .a_row_stride = kTileRows,
              .a_depth_stride = 1,
              .b = rows,
              .b_stride = stride,
              .c = sums + extent.first_key * stride,
              .c_stride = stride,
              .rows = extent.keys,
              .columns = stride,
              .depth = span.rows,
              .accumulate = true});
  }

  void reduce(Index unit, const float* sums, Index stride, KeyRange keys, float factor,
              const TensorView& gradient) {
    const AttentionProblem& problem = parts_.problem;
    const Index b = unit / problem.kv_heads;
    const Sequence sequence = problem.sequence(b);
    const HeadRows target(problem.by_head(gradient), b, sequence.first_key);
    std::array<KeyRange, kWantedBackwardTasks> touched;
    for (Index part = 0; part < parts_.count; ++part) {
      touched[part] = parts_.span(unit, part).keys(problem);
    }
    for (Index key = keys.first; key < std::min(keys.end, sequence.keys); ++key) {
      std::fill_n(row_, stride, 0.0F);
      for (Index part = 0; part < parts_.count; ++part) {
        if (key < touched[part].first || key >= touched[part].end) continue;
        const float* share = sums + part * parts_.floats_each() + key * stride;
        for (Index c = 0; c < stride; ++c) row_[c] += share[c];
      }
      narrow(row_, 0, 1, gradient.shape[-1], target.at(unit % problem.kv_heads, key), factor);
    }
  }

  Parts parts_;
  const AttentionArgs& args_;
  GradientTile tile_;
  float* d_q_;  // [D][lane]
  float* row_;
};

// A unit of one part is finished by the thread that summed it, so its sums are that thread's.
Index sum_floats(const Parts& parts) {
  return parts.floats_each() * (parts.count == 1 ? workers_for(parts.tasks()) : parts.tasks());
}

void compute_gradients(const Parts& parts,
                       const PerWorker<BackwardWorker, AttentionProblem>& workers,
                       const TensorView& delta, float* scratch) {
  const Index keys = parts.problem.longest_keys;
  float* sums = scratch + workers.floats();
  parallel_for(parts.tasks(), [&](Index task, int thread) {
    // Late queries first: under a causal mask they have the most work.
    const Index unit = task % parts.units, part = parts.count - 1 - task / parts.units;
    float* own =
        sums + (parts.count == 1 ? thread : unit * parts.count + part) * parts.floats_each();
    BackwardWorker worker = workers.make(scratch, thread);
    worker.sum_part(unit, part, delta, own);
    if (parts.count == 1) worker.write_keys(unit, own, 0, keys);
  });
  if (parts.count == 1) return;
  const Index step = ceil_div(keys, parts.count);
  parallel_for(parts.tasks(), [&](Index task, int thread) {
    const Index unit = task / parts.count, first = task % parts.count * step;
    workers.make(scratch, thread)
        .write_keys(unit, sums + unit * parts.count * parts.floats_each(), first, first + step);
  });
}

}  // namespace

void attention_backward(const AttentionArgs& args, Workspace& workspace) {
  const AttentionProblem problem = accept(args);
  const Checks check("attention backward");
  check.present("d_out", args.d_out);
  check.present("out", args.out);
  check.present("lse", args.lse);

  const Parts parts{problem};
  const PerWorker<BackwardWorker, AttentionProblem> workers(problem, parts.tasks());
  const Index delta_floats = round_up(args.lse.elements(), kLanePad);
  const Index stage_floats = std::max(workers.floats() + sum_floats(parts),
                                      args.d_bias ? bias_gradient_floats(problem) : 0);
  float* scratch = workspace.reserve(delta_floats + stage_floats);
  const TensorView delta = TensorView::dense(scratch, DType::f32, args.lse.shape);

  compute_delta(problem, delta);
  if (args.d_sinks) compute_d_sinks(problem, delta);
  if (args.d_q || args.d_k || args.d_v)
    compute_gradients(parts, workers, delta, scratch + delta_floats);
  if (args.d_bias) bias_gradient(problem, delta, scratch + delta_floats);
}

}  // namespace kernvet::cpu
