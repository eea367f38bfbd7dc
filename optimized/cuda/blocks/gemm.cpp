#include "optimized/cuda/blocks/gemm.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "optimized/cuda/blocks/elementwise.h"
#include "reference/spec/tensor.h"
#include "support/integers.h"

namespace kernvet::cuda {
namespace {

constexpr int kLongestCodeSum = 128;
constexpr Index kLeastSplitDepth = 512, kMostSplits = 16;

const float* take_uniform_scale(ScaledMatrix& operand) {
  const Matrix& matrix = operand.matrix;
  const bool uniform = operand.block_rows.value >= matrix.rows.size &&
                       operand.block_columns.value >= matrix.columns.size &&
                       matrix.columns.size > 0;
  return uniform ? std::exchange(operand.scales, nullptr) : nullptr;
}

// Along this many products, neither scale changes.
int promotion_interval(const GemmParams& params) {
  int interval = kLongestCodeSum;
  for (const ScaledMatrix* operand : {&params.a, &params.b}) {
    if (operand->block_columns.value < operand->matrix.columns.size)
      interval = std::gcd(interval, operand->block_columns.value);
  }
  return interval;
}

GemmVariant variant_for(const GemmParams& params, const Gpu& gpu) {
  const DType a = params.a.matrix.dtype, b = params.b.matrix.dtype;
  if (is_fp8(a) && is_fp8(b) && params.promote_every >= GemmTile::kCodeStep) {
    const auto is_ocp = [](DType type) { return type == DType::e4m3 || type == DType::e5m2; };
    if (gpu.arch >= 89 && is_ocp(a) && is_ocp(b)) return {.a = a, .b = b, .codes = true};
    return {.a = DType::bf16, .b = DType::bf16, .codes = true};  // which holds every code exactly
  }
  // Finer scales, and mixed types, are dequantized on the way to f32 tiles.
  const DType type = a == b && !is_fp8(a) ? a : DType::f32;
  const auto by_columns = [](const Matrix& m) {
    return m.rows.strides[0] == 1 && m.columns.strides[0] != 1;
  };
  const bool b_transposed = by_columns(params.b.matrix);
  return {type, type, b_transposed && by_columns(params.a.matrix), b_transposed};
}

// Whole chunks can be moved only where every group's start is aligned.
void mark_unaligned_groups(GemmParams& params) {
  const GemmGroups& groups = params.groups;
  Matrix& stacked = groups.split_depth ? params.c : params.b.matrix;
  if (groups.stride * bytes_of(stacked.dtype) % kChunkBytes != 0) {
    stacked.chunked = false;
    params.b.plain_columns = params.b.plain_columns && groups.split_depth;
  }
  if (groups.split_depth) params.a.matrix.chunked = params.b.matrix.chunked = false;
  if (groups.count > 0 && !groups.split_depth) params.a.plain_columns = false;
}

// The host does not know the groups' sizes, so it allows each of them one partial tile of rows.
Index blocks_of(const GemmParams& params) {
  const GemmGroups& groups = params.groups;
  const Index row_tiles = ceil_div(params.c.rows.size, GemmTile::kSide);
  return ceil_div(params.c.columns.size, GemmTile::kSide) *
         (groups.split_depth
              ? row_tiles * groups.count
              : std::min<Index>(row_tiles + std::max(groups.count - 1, 0), params.c.rows.size));
}

bool is_lean(const ScaledMatrix& operand, DType type, bool is_transposed) {
  const Matrix& matrix = operand.matrix;
  const int along_chunks = (is_transposed ? matrix.rows : matrix.columns).size;
  return matrix.dtype == type && (is_transposed ? operand.plain_columns : matrix.is_plain()) &&
         along_chunks * bytes_of(type) % kChunkBytes == 0;
}

// Few rows would leave most of the GPU idle. A split starts where a run of codes does.
void split_depth(GemmParams& params, Queue& queue) {
  const Index depth = params.a.matrix.columns.size;
  const Index wanted = std::min(
      {queue.gpu().multiprocessors / blocks_of(params), depth / kLeastSplitDepth, kMostSplits});
  if (params.groups.count > 0 || wanted < 2) return;
  const Index each = round_up(ceil_div(depth, wanted), kLongestCodeSum),
              splits = ceil_div(depth, each);
  const Index rows = splits * params.c.rows.size, columns = round_up(params.c.columns.size, 4);
  if (!queue.has_room_for(4 * rows * columns)) return;
  params.splits = static_cast<int>(splits);
  params.split_depth = static_cast<int>(each);
  params.partial_sums =
      Matrix::of(TensorView::dense(queue.take_floats(rows * columns), DType::f32, {rows, columns}));
}

}  // namespace

GemmPath gemm(GemmParams params, Queue queue) {
  const Index m = params.c.rows.size, n = params.c.columns.size;
  if (!params.c || m == 0 || n == 0) return GemmPath::none;
  params.uniform_scales[0] = take_uniform_scale(params.a);
  if (params.groups.scale_stride == 0) params.uniform_scales[1] = take_uniform_scale(params.b);
  for (ScaledMatrix* operand : {&params.a, &params.b})
    operand->plain_columns = operand->matrix.transposed().is_plain();
  if (params.groups.count == 0 && queue.library_gemm(params)) return GemmPath::cublaslt;
  mark_unaligned_groups(params);
  // A group may start anywhere in a block of scales.
  params.promote_every = params.groups.split_depth ? 1 : promotion_interval(params);
  const GemmVariant kind = variant_for(params, queue.gpu());
  const int variant = std::ranges::find(kGemmVariants, kind) - kGemmVariants.begin();
  params.is_lean =
      is_lean(params.a, kind.a, kind.a_transposed) && is_lean(params.b, kind.b, kind.b_transposed);
  split_depth(params, queue);
  queue.launch({{"Gemm", variant},
                blocks_of(params) * params.splits,
                GemmTile::kThreads,
                GemmTile::kSharedBytes},
               params);
  if (params.splits > 1) {
    queue.launch(
        {{"GemmCombine"}, ceil_div(m * ceil_div(n, 4), GemmTile::kThreads), GemmTile::kThreads},
        params);
  }
  return GemmPath::own;
}

GradientPaths linear_gradients(const LinearGradients& views, Queue queue) {
  GradientPaths paths;
  const auto steps = [&](Queue on) {
    paths.d_x = gemm({.a = views.d_out,
                      .b = views.weight.transposed(),
                      .c = views.d_x,
                      .addend = views.d_x_addend},
                     on);
    paths.d_weight =
        gemm({.a = views.d_out.transposed(), .b = views.x.transposed(), .c = views.d_weight}, on);
    if (views.d_bias) sum_columns(views.d_out, views.d_bias, on);
  };
  queue.rehearse(steps);
  steps(queue);
  return paths;
}

}  // namespace kernvet::cuda
