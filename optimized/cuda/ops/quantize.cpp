#include "optimized/cuda/ops/quantize.h"

#include "optimized/cuda/blocks/elementwise.h"
#include "optimized/integers.h"
#include "optimized/limits.h"
#include "reference/spec/checks.h"

namespace kernvet::cuda {
namespace {

using Step = QuantizeParams::Step;

constexpr Index kMostRunsAThread = 8;
constexpr Index kMostAmaxParts = 2048;

QuantizeParams divided(const Matrix& x, const Block& block, const Shape& blocks) {
  const Index runs = block.rows * ceil_div(block.columns, kRun);
  return {.x = x,
          .block_rows = static_cast<int>(block.rows),
          .block_columns = static_cast<int>(block.columns),
          .blocks_across = static_cast<int>(blocks[1]),
          .blocks = blocks.elements(),
          .team = team_for(ceil_div(runs, 2)),
          .parts = static_cast<int>(
              std::min(ceil_div(runs, kMostRunsAThread * kRowThreads), kMostAmaxParts))};
}

void launch(QuantizeParams params, Step step, const Queue& queue) {
  params.step = step;
  queue.launch({{"quantize"},
                ceil_div(params.blocks * params.parts * params.team, kRowThreads),
                kRowThreads,
                4 * kWarp},
               params);
}

Word* measure(QuantizeParams params, Queue& queue) {
  float* amax = queue.take_floats(params.blocks);
  queue.clear(amax, params.blocks);
  params.amax = reinterpret_cast<Word*>(amax);
  launch(params, Step::measure, queue);
  return params.amax;
}

}  // namespace

void quantize(const QuantizeArgs& args, Queue queue) {
  const QuantizeProblem problem = validate(args, Memory::device);
  Checks("quantize").present("codes", args.codes);
  refuse_f64("quantize", {&args.x, &args.given_scale, &args.amax_history, &args.scale});
  const Minifloat format = Minifloat::of(args.options.format);
  QuantizeParams params = divided(Matrix::of(args.x), problem.block, problem.scale_shape);
  params.codes = Matrix::of(args.codes);
  params.given_scale = Matrix::of(problem.given_scale);
  params.scale = Matrix::of(problem.scale);
  params.saturate = args.options.saturate;
  params.power_of_two = args.options.scale_rule != ScaleRule::amax;
  params.largest = format.decode(format.largest_code);
  if (args.given_scale) return launch(params, Step::encode, queue);
  if (args.amax_history) {
    const Matrix history = Matrix::of(args.amax_history);
    params.amax =
        measure(divided(history, {history.rows.size, history.columns.size}, {1, 1}), queue);
    params.one_amax = true;
    params.margin = static_cast<int>(args.options.margin);
  } else if (params.parts > 1) {
    params.amax = measure(params, queue);
  }
  launch(params, params.amax == nullptr ? Step::both : Step::encode, queue);
}

}  // namespace kernvet::cuda
