#include "optimized/cuda/ops/rope.h"

#include <algorithm>

#include "optimized/cuda/blocks/elementwise.h"
#include "optimized/limits.h"
#include "reference/spec/checks.h"
#include "support/integers.h"

namespace kernvet::cuda {
namespace {

constexpr int kHeadsAThread = 4;  // on the dense path, so that they share its angles

// Whole heads are rotated, in aligned runs of one type, and a block has a thread for each run.
bool is_dense(const RopeParams& p) {
  return p.from.chunked && p.to.chunked && p.from.dtype == p.to.dtype &&
         2 * p.pairs == p.head_dim && p.pairs % kRun == 0 && p.pairs > 0 &&
         p.pairs <= kRowThreads * kRun && p.heads > 0;
}

void rotate(const RopeArgs& args, const Queue& queue, bool inverse) {
  const RopeProblem problem = validate(args, Memory::device);
  refuse_f64("rope",
             {&args.x, &args.cos, &args.sin, &args.d_out, &args.out, &args.d_x, &args.inv_freq});
  Checks("rope").present(inverse ? "d_x" : "out", inverse ? args.d_x : args.out);
  const Index angle_bytes = 8 * round_up(problem.pairs, kRun);
  if (angle_bytes > queue.gpu().shared_per_block)
    throw Unsupported(
        fmt::format("rope: the angles of {} pairs do not fit shared memory", problem.pairs));
  const Index channels = small_size(problem.heads * problem.head_dim, "heads × D");
  RopeParams params{
      .from = Strided::of(as_bhsd(inverse ? args.d_out : args.x, args.options.layout)),
      .to = Strided::of(as_bhsd(inverse ? args.d_x : args.out, args.options.layout)),
      .cos = Strided::of(args.cos),
      .sin = Strided::of(args.sin),
      .positions = Strided::of(problem.positions),
      .heads = static_cast<int>(problem.heads),
      .tokens = small_size(problem.tokens, "the token count"),
      .head_dim = static_cast<int>(problem.head_dim),
      .pairs = static_cast<int>(problem.pairs),
      .pos_offset = args.options.pos_offset,
      .theta = args.options.theta,
      .interleaved = args.options.interleaved,
      .inverse = inverse,
      .inv_freq = Strided::of(args.inv_freq),
      .mscale = static_cast<float>(args.options.mscale)};
  Launch launch{{"Rope"},
                problem.batch * problem.tokens,
                std::max(team_for(ceil_div(channels, 2 * kRun)), kWarp),
                static_cast<int>(angle_bytes)};
  if (is_dense(params)) {
    const auto type = std::ranges::find(kDenseTypes, params.from.dtype) - kDenseTypes.begin();
    params.runs = Divisor::of(params.pairs / kRun);
    launch.kernel = {"DenseRope", variant_of(static_cast<int>(type), params.interleaved ? 1 : 0)};
    launch.threads =
        std::max(team_for(ceil_div(params.heads, kHeadsAThread) * params.runs.value), kWarp);
  }
  queue.launch(launch, params);
}

}  // namespace

void rope_forward(const RopeArgs& args, Queue queue) { rotate(args, queue, false); }

void rope_backward(const RopeArgs& args, Queue queue) { rotate(args, queue, true); }

}  // namespace kernvet::cuda
