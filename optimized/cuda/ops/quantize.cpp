#include "optimized/cuda/ops/quantize.h"

#include "optimized/cuda/blocks/dense_rows.h"
#include "optimized/cuda/blocks/elementwise.h"
#include "optimized/limits.h"
#include "reference/spec/checks.h"
#include "support/integers.h"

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

// False, with nothing launched, if the dense path does not take this step. It needs the instruction
// that converts to FP8, which always saturates.
bool launch_dense(QuantizeParams params, const Queue& queue) {
  const bool measures = params.step == Step::both, is_e5m2 = params.codes.dtype == DType::e5m2;
  if (queue.gpu().arch < 89 || !params.saturate || !params.codes.is_plain() ||
      !(is_e5m2 || params.codes.dtype == DType::e4m3) || !(measures || params.step == Step::encode))
    return false;
  const std::optional<int> type = dense_type({&params.x});
  const std::optional<Pieces> pieces = pieces_of(params.x, params.block_columns);
  if (!type || !pieces || pieces->width % kRun != 0) return false;
  const bool block_is_one_wide = pieces->width == params.block_columns;
  if (measures ? !block_is_one_wide || params.block_rows > 1
               : !block_is_one_wide && params.blocks_across > 1)
    return false;
  params.pieces = *pieces;
  params.rows_of_block = Divisor::of(params.block_rows);
  params.pieces_of_block = Divisor::of(ceil_div(params.block_columns, pieces->width));
  const KernelId kernel{measures ? "DenseMeasureAndEncode" : "DenseEncode",
                        variant_of(*type, is_e5m2 ? 1 : 0)};
  queue.launch(launch_over(params.x, *pieces, kernel), params);
  return true;
}

void launch(QuantizeParams params, Step step, const Queue& queue) {
  params.step = step;
  if (launch_dense(params, queue)) return;
  queue.launch({{"Quantize"},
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
  refuse_f64("quantize",
             {&args.x, &args.given_scale, &args.amax_history, &args.scale, &args.global_scale});
  const Minifloat format = Minifloat::of(args.options.format);
  QuantizeParams params = divided(Matrix::of(args.x), problem.block, problem.scale_shape);
  params.codes = Matrix::of(args.codes);
  params.given_scale = Matrix::of(problem.given_scale);
  params.scale = Matrix::of(problem.scale);
  params.saturate = args.options.saturate;
  params.power_of_two = args.options.scale_rule != ScaleRule::amax;
  params.mx = args.options.scale_rule == ScaleRule::mx;
  params.largest = args.options.format == DType::e2m1 ? 6 : format.decode(format.largest_code);
  if (args.given_scale) return launch(params, Step::encode, queue);
  const bool is_nvfp4 = args.options.scale_rule == ScaleRule::nvfp4;
  params.one_amax = args.amax_history && !is_nvfp4;
  params.margin = args.amax_history ? static_cast<int>(args.options.margin) : 0;
  params.global_scale = static_cast<float*>(args.global_scale.data);
  const auto steps = [&](Queue on) {
    QuantizeParams own = params;
    if (!own.one_amax && own.parts > 1) own.amax = measure(own, on);
    if (own.one_amax || is_nvfp4) {
      const Matrix whole = Matrix::of(args.amax_history ? args.amax_history : args.x);
      (is_nvfp4 ? own.tensor_amax : own.amax) = measure(
          divided(whole, Block().resolved(whole.rows.size, whole.columns.size), {1, 1}), on);
    }
    launch(own, own.amax == nullptr ? Step::both : Step::encode, on);
    own.blocks = own.parts = own.team = 1;
    if (args.global_scale) launch(own, Step::global_scale, on);
  };
  queue.rehearse(steps);
  steps(queue);
}

}  // namespace kernvet::cuda
