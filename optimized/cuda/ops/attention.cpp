#include "optimized/cuda/ops/attention.h"

#include <cmath>

#include "optimized/cuda/blocks/attention_params.h"
#include "optimized/cuda/blocks/elementwise.h"
#include "optimized/limits.h"
#include "reference/spec/checks.h"
#include "support/integers.h"

namespace kernvet::cuda {
namespace {

constexpr int kMostForwardSplits = 64;
constexpr int kMostSumCopies = 8;
constexpr Index kLeastKeysPerSplit = 256;

AttentionParams params_of(const AttentionProblem& problem, const AttentionSettings& settings) {
  const AttentionArgs& args = problem.args;
  const AttentionOptions& options = args.options;
  const auto by_head = [&](const TensorView& view) { return Strided::of(problem.by_head(view)); };
  const auto by_key = [&](const TensorView& view) {
    return problem.paged() ? Strided::of(problem.by_page(view)) : by_head(view);
  };
  const auto by_score = [&](const TensorView& view) { return Strided::of(problem.by_score(view)); };
  const auto per_head = [&](const TensorView& view, Index heads) {
    return Strided::of(view.broadcast_to({problem.batch, heads}));
  };
  const auto reach = [](Index side) {
    return static_cast<int>(side < 0 || side > 1 << 29 ? 1 << 29 : side);
  };
  small_size(problem.batch * problem.query_heads, "batch × heads");
  const Index all_queries = problem.query_rows * (problem.packed() ? 1 : problem.batch);
  return {.q = by_head(args.q),
          .k = by_key(args.k),
          .v = by_key(args.v),
          .out = by_head(args.out),
          .d_out = by_head(args.d_out),
          .d_q = by_head(args.d_q),
          .d_k = by_head(args.d_k),
          .d_v = by_head(args.d_v),
          .lse = Strided::of(problem.by_row(args.lse)),
          .bias = by_score(args.bias),
          .mask = by_score(args.mask),
          .keep = by_score(args.keep),
          .keep_out = by_score(args.keep_out),
          .slopes = per_head(args.alibi_slopes, problem.query_heads),
          .q_scale = per_head(args.q_scale, problem.query_heads),
          .k_scale = per_head(args.k_scale, problem.kv_heads),
          .v_scale = per_head(args.v_scale, problem.kv_heads),
          .sinks = Strided::of(args.sinks),
          .d_sinks = Strided::of(args.d_sinks),
          .seqlens_k = Strided::of(args.seqlens_k),
          .cu_seqlens_q = Strided::of(args.cu_seqlens_q),
          .cu_seqlens_k = problem.paged() ? Strided() : Strided::of(args.cu_seqlens_k),
          .batch = static_cast<int>(problem.batch),
          .kv_heads = static_cast<int>(problem.kv_heads),
          .head_dim = small_size(problem.head_dim, "D"),
          .value_dim = small_size(problem.value_dim, "Dv"),
          .query_rows = small_size(problem.query_rows, "the query count"),
          .key_rows = small_size(problem.key_rows, "the key count"),
          .longest_rows = small_size(problem.longest_queries * problem.group(), "queries × group"),
          .longest_keys = static_cast<int>(problem.longest_keys),
          .group = Divisor::of(problem.group()),
          .reach_left = reach(options.window_left),
          .reach_right = options.causal ? 0 : reach(options.window_right),
          .top_left = options.align == Align::top_left,
          .scale = static_cast<float>(problem.scale),
          .softcap = static_cast<float>(options.softcap),
          .dropout = args.keep || options.dropout_p > 0,
          .keep_from = static_cast<Word>(std::lrint(options.dropout_p * 65536)),
          .kept = static_cast<float>(1 / (1 - options.dropout_p)),
          .seed = {options.seed, settings.seed},
          .offset = {options.offset, settings.offset},
          .rows_per_head = round_up(all_queries * problem.group(), 16) + 16 * problem.batch,
          .block_table = Strided::of(args.block_table),
          .page = Divisor::of(std::max<Index>(problem.page, 1))};
}

// What keeps the scores from being scale · q·k inside a window, or empty.
std::string_view option_beyond_windows(const AttentionParams& p) {
  return p.bias || p.mask || p.slopes                ? "a bias, a mask or ALiBi"
         : p.dropout                                 ? "dropout"
         : p.softcap != 0                            ? "a soft-cap"
         : p.q_scale || p.k_scale || p.v_scale       ? "FP8 operands"
         : p.block_table                             ? "pages"
         : p.scale < 0x1p-100F || p.scale > 0x1p100F ? "a scale outside 2^-100 to 2^100"
                                                     : "";
}

bool allows_lean_loop(const AttentionParams& p, Pass pass) {
  const auto is_like_q = [&](const Strided& each) {
    return each.chunked && each.dtype == p.q.dtype;
  };
  return option_beyond_windows(p).empty() && bytes_of(p.q.dtype) == 2 && p.head_dim % 8 == 0 &&
         p.value_dim % 8 == 0 && is_like_q(p.q) && is_like_q(p.k) && is_like_q(p.v) &&
         (pass == Pass::forward || is_like_q(p.d_out));
}

// Throws Unsupported.
void require_hopper_takes(const AttentionParams& p) {
  const auto refuse = [](std::string_view what) {
    throw Unsupported(fmt::format("the warp-specialized kernel does not take {}", what));
  };
  if (const std::string_view option = option_beyond_windows(p); !option.empty()) refuse(option);
  if (bytes_of(p.q.dtype) != 2 || p.k.dtype != p.q.dtype || p.v.dtype != p.q.dtype)
    refuse("q, k and v that are not all f16, or all bf16");
  for (const Strided* each : {&p.k, &p.v}) {
    if (!each->chunked) refuse("k or v whose rows are not contiguous, and aligned to 16 bytes");
    if (p.key_rows > 1 && each->strides[2] == 0) refuse("k or v that is broadcast over the keys");
    if (std::ranges::any_of(each->strides,
                            [](Index stride) { return stride < 0 || stride >> 39 != 0; }))
      refuse("k or v with a stride that is negative, or 2^40 bytes or more");
  }
}

HeadMap head_map_of(const Strided& like_k, int width, const AttentionParams& p, int box_rows,
                    const Device& device) {
  TensorMapRequest request{
      like_k.data, {static_cast<Word>(width)}, {}, static_cast<Word>(box_rows)};
  const int sizes[] = {p.key_rows, p.kv_heads, p.batch};
  for (int axis = 0; axis < 3; ++axis) {
    const Index stride = like_k.strides[2 - axis];
    const bool is_walked = stride != 0 && sizes[axis] > 1;
    request.sizes[axis + 1] = is_walked ? sizes[axis] : 1;
    request.strides[axis] = is_walked ? 2 * stride : kChunkBytes;
  }
  const bool is_empty = p.key_rows == 0 || p.batch == 0;
  return {is_empty ? TensorMap() : device.tensor_map(request), request.sizes[2] > 1 ? 1 : 0,
          request.sizes[3] > 1 ? 1 : 0};
}

struct Call {
  AttentionProblem problem;
  AttentionParams params;
  TilePlan plan;

  Call(const AttentionArgs& args, const AttentionSettings& settings, Pass pass, const Gpu& gpu)
      : problem(validate_on_device(args, settings.longest_queries, settings.longest_keys)),
        params(params_of(problem, settings)) {
    refuse_beyond_f32(problem);
    if (settings.splits && *settings.splits < 1)
      reject("attention: splits is {}, expected 1 or more", *settings.splits);
    if (settings.tiles.algorithm == Algorithm::warp_specialized) require_hopper_takes(params);
    const DType d_out = pass == Pass::backward ? args.d_out.dtype : DType::none;
    plan = plan_tiles(
        {.pass = pass,
         .precision = TilePrecision::of({args.q.dtype, args.k.dtype, args.v.dtype, d_out}),
         .head_dim = problem.head_dim,
         .value_dim = problem.value_dim,
         .rows = params.longest_rows,
         .bias = args.bias || args.mask,
         .dropout = params.dropout,
         .overrides = settings.tiles,
         .lean = allows_lean_loop(params, pass)},
        gpu);
    if (!plan.kernel) throw Unsupported("no kernel runs this tile plan:\n" + describe(plan));
    params.depth = plan.shape.depth;
    params.stages = plan.stages;
    params.shared = plan.shared;
  }

  Index units() const { return problem.batch * problem.kv_heads; }
  Index workspace_rows() const { return problem.kv_heads * params.rows_per_head; }
  Launch main(std::string_view name, Index blocks) const {
    return {{name, plan.kernel.value_or(-1)}, blocks, plan.threads(), plan.shared.end};
  }
  Launch by_rows(std::string_view name) const {
    return {{name}, units() * ceil_div(params.longest_rows, kPassThreads / 8), kPassThreads};
  }
};

// The f32 sums of d_bias, in the bias's own shape.
TensorView plan_bias_sums(Call& call, Queue& queue) {
  const TensorView& d_bias = call.problem.args.d_bias;
  if (!d_bias) return {};
  const TensorView sums =
      TensorView::dense(queue.take_floats(d_bias.elements()), DType::f32, d_bias.shape);
  call.params.bias_sums = Strided::of(call.problem.by_score(sums));
  for (int axis = 0; axis < 4; ++axis)
    call.params.bias_sizes[3 - axis] =
        axis < sums.rank() ? static_cast<int>(sums.shape[-1 - axis]) : 1;
  return sums;
}

}  // namespace

void attention_forward(const AttentionArgs& args, Queue queue, const AttentionSettings& settings) {
  Call call(args, settings, Pass::forward, queue.gpu());
  Checks("attention").present("out", args.out);
  AttentionParams& params = call.params;
  params.tiles = ceil_div(params.longest_rows, call.plan.shape.queries);
  const Index tasks = call.units() * params.tiles;
  // A few rows against many keys, as in decoding, would leave most of the GPU idle.
  const Index wanted =
      params.tiles > 1 ? 1 : 2 * queue.gpu().multiprocessors / std::max<Index>(tasks, 1);
  params.splits = settings.splits.value_or(std::clamp<Index>(
      std::min(wanted, params.longest_keys / kLeastKeysPerSplit), 1, kMostForwardSplits));
  if (params.splits > 1) {
    params.row_pairs = queue.take_floats(params.splits * call.workspace_rows() * 2);
    params.row_sums = queue.take_floats(params.splits * call.workspace_rows() * params.depth);
  }
  if (call.plan.shape.loop == Loop::warp_specialized) {
    const auto map_of = [&](const Strided& like_k, int width) {
      return head_map_of(like_k, width, params, call.plan.shape.keys, queue.device());
    };
    queue.launch(call.main("HopperAttention", tasks * params.splits),
                 HopperAttentionParams{params, map_of(params.k, params.head_dim),
                                       map_of(params.v, params.value_dim)});
  } else {
    const bool is_lean = call.plan.shape.loop == Loop::lean;
    queue.launch(call.main(is_lean ? "LeanAttention" : "AttentionForward", tasks * params.splits),
                 params);
  }
  if (params.splits > 1) queue.launch(call.by_rows("AttentionCombine"), params);
  if (args.keep_out) queue.launch(call.by_rows("AttentionKeepOut"), params);
}

void attention_backward(const AttentionArgs& args, Queue queue, const AttentionSettings& settings) {
  Call call(args, settings, Pass::backward, queue.gpu());
  const Checks check("attention backward");
  check.present("d_out", args.d_out);
  check.present("out", args.out);
  check.present("lse", args.lse);
  AttentionParams& params = call.params;
  params.tiles = ceil_div(params.longest_keys, call.plan.shape.keys);
  const Index to_fill = ceil_div(queue.gpu().multiprocessors, std::max<Index>(call.units(), 1));
  const Index usual =
      settings.deterministic ? std::min<Index>(to_fill, kMostSumCopies) : params.tiles;
  params.splits = std::min<Index>(settings.splits.value_or(usual), params.tiles);
  params.sum_copies = settings.deterministic ? std::max(params.splits, 1) : 1;
  const Index sum_floats = args.d_q ? params.sum_copies * call.workspace_rows() * params.depth : 0;
  params.row_pairs = queue.take_floats(call.workspace_rows() * 2);
  params.row_sums = queue.take_floats(sum_floats);
  const TensorView bias_sums = plan_bias_sums(call, queue);

  queue.clear(params.row_sums, sum_floats);
  queue.launch(call.by_rows("AttentionDelta"), params);
  if (args.d_sinks)
    queue.launch({{"AttentionSinks"}, call.problem.query_heads, kPassThreads, 4 * kWarp}, params);
  if (bias_sums && settings.deterministic &&
      bias_sums.elements() != call.problem.scores_shape().elements()) {
    queue.launch(
        {{"AttentionBiasInOrder"}, ceil_div(bias_sums.elements(), kPassThreads), kPassThreads},
        params);
    params.bias_sums = {};
  } else if (bias_sums) {
    queue.clear(static_cast<float*>(bias_sums.data), bias_sums.elements());
  }
  queue.launch(call.main("AttentionBackward", call.units() * params.splits), params);
  if (args.d_q) queue.launch(call.by_rows("AttentionConvert"), params);
  add(bias_sums, {}, args.d_bias, queue);
}

}  // namespace kernvet::cuda
