// Backward in three stages, after Composable Kernel:
//   1. delta_i = d_out_i · out_i                    d_sinks_h = -Σ_i exp(sinks_h - lse_i) · delta_i
//   2. tile by tile, with p recomputed from lse and d_s = p · (d_out vᵀ · dropout - delta):
//        d_v += (p · dropout)ᵀ d_out       d_k += scale · d_sᵀ q       d_q += scale · d_s k
//   3. sum the partial results in order, and convert them.
// Composable Kernel's tasks own keys and leave d_q partial. Here they own queries, whose tiles are
// the ones that need packing, so d_q is complete after stage 2 and d_k and d_v are partial.
// parts.h says how the work is cut.
#include <algorithm>
#include <cmath>

#include "optimized/cpu/blocks/matrix_view.h"
#include "optimized/cpu/blocks/row_math.h"
#include "optimized/cpu/blocks/tile_product.h"
#include "optimized/cpu/ops/attention.h"
#include "optimized/cpu/ops/attention/gradient_tile.h"
#include "optimized/cpu/ops/attention/parts.h"
#include "reference/spec/checks.h"

namespace kernvet::cpu {
namespace {

void compute_delta(const AttentionProblem& problem, const TensorView& delta) {
  constexpr Index kChunk = 256;
  const AttentionArgs& args = problem.args;
  const Index blocks = ceil_div(problem.longest_queries, 4 * kTileRows);
  const auto work = static_cast<double>(4 * args.out.elements());
  parallel_for(problem.batch * problem.query_heads * blocks, work, [&](Index task, int) {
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
  parallel_for(problem.query_heads, 100.0 * args.lse.elements(), [&](Index h, int) {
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
  BackwardWorker(const Parts& parts, Carver& scratch)
      : parts_(parts),
        args_(parts.problem.args),
        tile_(parts.problem, scratch),
        d_q_(scratch.take(parts.problem.head_dim * kTileRows)),
        d_q_rows_(scratch.take(kTileRows * parts.problem.head_dim)),
        totals_(scratch.take(kReducedKeys * std::max(parts_.k_stride, parts_.v_stride))) {}

  // Stage 2. With several blocks, `d_q` keeps the unit's tiles of that gradient between them.
  void sum_part(Index unit, Index set, Index part, Index block, const TensorView& delta,
                float* set_sums, float* d_q) {
    const KeyRange held = parts_.keys_of_set(unit, set), own_keys = parts_.block_of(held, block);
    const Sums sums{set_sums, set_sums + parts_.v_offset(), held.first};
    if (part == 0) clear(sums, own_keys);
    const Index tile_floats = parts_.problem.head_dim * kTileRows;
    const auto first_tile = [&](Index of) {
      return set * parts_.set_tiles + of * parts_.set_tiles / parts_.parts;
    };
    for (Index tile = first_tile(part); tile < first_tile(part + 1); ++tile) {
      const RowSpan span = parts_.tile_span(unit, tile, 1);
      if (span.rows == 0) return;
      float* own = parts_.blocks > 1 ? d_q + tile * tile_floats : d_q_;
      if (block == 0) std::fill_n(own, tile_floats, 0.0F);
      tile_.load(span, delta);
      const KeyRange seen = parts_.keys_of(span);
      add_keys(span, {std::max(seen.first, own_keys.first), std::min(seen.end, own_keys.end)}, sums,
               own);
      if (block + 1 == parts_.blocks && args_.d_q) write_queries(span, own);
    }
  }

  // Stage 3, for keys [first, end) of a unit whose sets lie end to end.
  void write_keys(Index unit, const float* sums, Index first, Index end) {
    const auto scale = static_cast<float>(parts_.problem.scale);
    if (args_.d_k) reduce(unit, sums, parts_.k_stride, {first, end}, scale, args_.d_k);
    if (args_.d_v)
      reduce(unit, sums + parts_.v_offset(), parts_.v_stride, {first, end}, 1, args_.d_v);
  }

 private:
  struct Sums {
    float *d_k, *d_v;
    Index first_key;
  };

  void clear(const Sums& sums, KeyRange keys) const {
    const Index first = keys.first - sums.first_key, count = keys.end - keys.first;
    std::fill_n(sums.d_k + first * parts_.k_stride, count * parts_.k_stride, 0.0F);
    std::fill_n(sums.d_v + first * parts_.v_stride, count * parts_.v_stride, 0.0F);
  }

  void write_queries(const RowSpan& span, float* d_q) {
    const Index width = parts_.problem.head_dim;
    PerLane<float> scales;
    scales.fill(static_cast<float>(parts_.problem.scale));
    scale_lanes(d_q, kTileRows, width, tile_.queries().lanes(), scales);
    transpose(d_q, kTileRows, width, span.rows, d_q_rows_, width);
    tile_.queries().scatter(d_q_rows_, args_.d_q);
  }

  void add_keys(const RowSpan& span, KeyRange keys, const Sums& sums, float* d_q) {
    const AttentionProblem& problem = parts_.problem;
    for (Index key = keys.first; key < keys.end; key += kTileKeys) {
      const TileExtent extent = tile_.queries().extent(key, keys.end);
      if (!tile_.compute(extent, true)) continue;
      const Index at = key - sums.first_key;
      if (args_.d_v) {
        add_to_keys(tile_.weights(), tile_.d_out(), parts_.v_stride, extent, span,
                    sums.d_v + at * parts_.v_stride);
      }
      if (args_.d_k) {
        add_to_keys(tile_.d_scores(), tile_.queries().queries(), parts_.k_stride, extent, span,
                    sums.d_k + at * parts_.k_stride);
      }
      if (!args_.d_q) continue;
      const FloatRows k = tile_.queries().keys(extent);
      multiply({.a = k.data,
                .a_row_stride = 1,
                .a_depth_stride = k.stride,
                .b = tile_.d_scores(),
                .b_stride = kTileRows,
                .c = d_q,
                .c_stride = kTileRows,
                .rows = problem.head_dim,
                .columns = extent.lanes,
                .depth = extent.keys,
                .accumulate = true});
    }
  }

  // sums[key][:] += Σ_lane tile[key][lane] · rows[lane][:]
  static void add_to_keys(const float* tile, const float* rows, Index stride,
                          const TileExtent& extent, const RowSpan& span, float* sums) {
    multiply({.a = tile,
              .a_row_stride = kTileRows,
              .a_depth_stride = 1,
              .b = rows,
              .b_stride = spread_stride(stride),
              .c = sums,
              .c_stride = stride,
              .rows = extent.keys,
              .columns = stride,
              .depth = span.rows,
              .accumulate = true,
              .fetches_c = true});
  }

  void reduce(Index unit, const float* sums, Index stride, KeyRange keys, float factor,
              const TensorView& gradient) {
    const AttentionProblem& problem = parts_.problem;
    const Index b = unit / problem.kv_heads;
    const Sequence sequence = problem.sequence(b);
    const HeadRows target(problem.by_head(gradient), b, sequence.first_key);
    std::array<KeyRange, Parts::kWantedSets> held;
    for (Index set = 0; set < parts_.sets; ++set) held[set] = parts_.keys_of_set(unit, set);
    const Index end = std::min(keys.end, sequence.keys);
    for (Index key = keys.first; key < end; key += kReducedKeys) {
      const Index count = std::min(kReducedKeys, end - key);
      std::fill_n(totals_, count * stride, 0.0F);
      for (Index set = 0; set < parts_.sets; ++set) {
        const Index first = std::max(key, held[set].first),
                    last = std::min(key + count, held[set].end);
        if (first >= last) continue;
        float* total = totals_ + (first - key) * stride;
        add(total, sums + set * parts_.set_floats() + (first - held[set].first) * stride,
            (last - first) * stride, total);
      }
      narrow(totals_, stride, count, gradient.shape[-1], target.at(unit % problem.kv_heads, key),
             factor);
    }
  }

  static constexpr Index kReducedKeys = 64;  // long runs are read faster

  const Parts& parts_;
  const AttentionArgs& args_;
  GradientTile tile_;
  float* d_q_;  // [D][lane]
  float* d_q_rows_;
  float* totals_;
};

// A unit of one task is finished by the thread that summed it, so its sums are that thread's.
Index sum_floats(const Parts& parts) {
  return parts.set_floats() *
         (parts.is_one_task_a_unit() ? workers_for(parts.tasks()) : parts.units * parts.sets);
}

Index d_q_floats_of_unit(const Parts& parts) {
  return parts.blocks > 1 ? parts.tiles * parts.problem.head_dim * kTileRows : 0;
}

void compute_gradients(const Parts& parts, const PerWorker<BackwardWorker, Parts>& workers,
                       const TensorView& delta, float* scratch) {
  const Index keys = parts.problem.longest_keys;
  float* sums = scratch + workers.floats();
  float* d_q = sums + sum_floats(parts);
  // Every key's gradient is written, however few are seen.
  const double work = 3 * work_of(parts.problem) + parts.problem.args.k.elements();
  const Index all_sets = parts.units * parts.sets;
  for (Index step = 0; step < parts.parts + parts.blocks - 1; ++step) {
    const Index first_part = std::max<Index>(step - parts.blocks + 1, 0);
    const Index busy_parts = std::min(step + 1, parts.parts) - first_part;
    parallel_for(all_sets * busy_parts, work, [&](Index task, int thread) {
      // Late queries first: under a causal mask they have the most work.
      const Index unit = task % all_sets / parts.sets, set = parts.sets - 1 - task % parts.sets;
      const Index part = first_part + task / all_sets;
      float* own = sums + (parts.is_one_task_a_unit() ? thread : unit * parts.sets + set) *
                              parts.set_floats();
      BackwardWorker worker = workers.make(scratch, thread);
      worker.sum_part(unit, set, part, step - part, delta, own,
                      d_q + unit * d_q_floats_of_unit(parts));
      if (parts.is_one_task_a_unit()) worker.write_keys(unit, own, 0, keys);
    });
  }
  if (parts.is_one_task_a_unit()) return;
  const Index pieces = parts.sets * parts.parts, step = ceil_div(keys, pieces);
  parallel_for(parts.tasks(), [&](Index task, int thread) {
    const Index unit = task / pieces, first = task % pieces * step;
    workers.make(scratch, thread)
        .write_keys(unit, sums + unit * parts.sets * parts.set_floats(), first, first + step);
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
  const PerWorker<BackwardWorker, Parts> workers(parts, parts.tasks());
  const Index delta_floats = round_up(args.lse.elements(), kLanePad);
  const Index stage_floats =
      std::max(workers.floats() + sum_floats(parts) + parts.units * d_q_floats_of_unit(parts),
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
