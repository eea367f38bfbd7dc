#include "optimized/cpu/blocks/gemm_task.h"

#include <algorithm>
#include <bit>

#include "optimized/cpu/blocks/row_math.h"
#include "optimized/cpu/blocks/thin_product.h"
#include "optimized/cpu/blocks/tile_product.h"

namespace kernvet::cpu {
namespace {

constexpr Index kThinColumns = 256;  // that are finished at a time
constexpr Index kLoadedColumns = 4;  // of a thin product's B, if it must be converted first
constexpr Index kMostCachedBytes = 8 << 20;
constexpr Index kStagedDepth = 16;

bool is_plain_f32(const MatrixView& matrix) {
  return !matrix.is_scaled() && matrix.stored().is_f32_run();
}

// The scales of a thin product's B from a row on, if dot_rows can apply them; else absent.
ThinScales thin_scales(const MatrixView& weights, Index first_row) {
  const Rows& scales = weights.scales();
  const auto width = static_cast<std::uint64_t>(weights.scale_block().columns);
  const bool spans_row = weights.scale_block().columns >= weights.columns();
  if (!scales || !is_streamable_with_scales(weights.stored()) ||
      !(spans_row || (std::has_single_bit(width) && width >= kLanePad && scales.stride == 1)))
    return {};
  return {scales.floats(), scales.row_stride, first_row, weights.scale_block().rows,
          spans_row ? 63 : std::countr_zero(width)};
}

}  // namespace

GemmTask::GemmTask(const GemmPlan& plan, Carver& scratch)
    : plan_(plan), strip_(strip_width()), streamed_stride_(round_up(plan.depth, 32) + kLanePad) {
  const bool thin = plan.method == GemmMethod::thin, swaps = plan.method == GemmMethod::pack_a;
  sums_stride_ = thin ? kThinColumns : swaps ? plan.rows : plan.columns;
  packed_ = scratch.take(thin ? plan.rows * streamed_stride_ : plan.depth * sums_stride_);
  streamed_ = scratch.take((thin ? kLoadedColumns : kGemmGroup) * streamed_stride_);
  sums_ = scratch.take((swaps ? plan.columns : plan.rows) * sums_stride_);
  staging_ = scratch.take(thin ? 0 : kGemmGroup * sums_stride_);
  loading_ = scratch.take(MatrixView::kLoadScratch);
}

void GemmTask::run(const GemmPart& part, Index block) {
  const Index row = block / plan_.column_blocks * plan_.rows;
  const Index column = block % plan_.column_blocks * plan_.columns;
  const Range rows{part.rows.first + row, std::min(plan_.rows, part.rows.count - row)};
  const Range columns{column, std::min(plan_.columns, part.product.c.columns() - column)};
  plan_.method == GemmMethod::thin ? run_thin(part, rows, columns)
                                   : run_packed(part, rows, columns);
}

void GemmTask::run_thin(const GemmPart& part, Range rows, Range columns) {
  const Index k = part.depth.count, stride = streamed_stride_;
  part.product.a.load(rows, part.depth, packed_, stride, loading_);
  for (Index r = 0; r < rows.count; ++r)
    std::fill(packed_ + r * stride + k, packed_ + r * stride + round_up(k, kLanePad), 0.0F);
  if (part.met_subnormal != nullptr && holds_subnormal_bf16(packed_, stride, rows.count, k))
    *part.met_subnormal = true;
  const MatrixView weights = part.product.b.transposed();
  const bool in_place = weights.is_scaled()
                            ? part.depth.first == 0 && thin_scales(weights, 0).values != nullptr
                            : is_streamable(weights.stored());
  const Rows loaded(TensorView::dense(streamed_, DType::f32, {kLoadedColumns, stride}));
  for (Index done = 0; done < columns.count; done += kThinColumns) {
    const Range group{columns.first + done, std::min(kThinColumns, columns.count - done)};
    const Index step = in_place ? group.count : kLoadedColumns;
    for (Index at = 0; at < group.count; at += step) {
      const Range some{group.first + at, std::min(step, group.count - at)};
      if (!in_place) weights.load(some, part.depth, streamed_, stride, loading_);
      dot_rows(
          {.few = packed_,
           .few_rows = rows.count,
           .few_stride = stride,
           .matrix = in_place ? weights.stored(some.first, part.depth.first) : loaded,
           .matrix_rows = some.count,
           .width = k,
           .result = sums_ + at,
           .result_stride = sums_stride_,
           .may_be_cached = weights.rows() * k * weights.stored().element_size <= kMostCachedBytes,
           .scales = in_place ? thin_scales(weights, some.first) : ThinScales(),
           .met_subnormal = part.met_subnormal});
    }
    finish(part.product, rows, group, sums_, sums_stride_);
  }
}

// With pack_a it works on the transposed product, whose rows are C's columns.
void GemmTask::run_packed(const GemmPart& part, Range rows, Range columns) {
  const Gemm& product = part.product;
  const bool swaps = plan_.method == GemmMethod::pack_a;
  const MatrixView streamed = swaps ? product.b.transposed() : product.a;
  const MatrixView packed = swaps ? product.a.transposed() : product.b;
  if (swaps) std::swap(rows, columns);
  const bool in_place = is_plain_f32(streamed);
  const bool sums_in_c =
      !swaps && is_plain_f32(product.c) && !product.addend && columns.count % kLanePad == 0;
  float* sums = sums_in_c ? product.c.stored(rows.first, columns.first).floats() : sums_;
  const Index sums_stride = sums_in_c ? product.c.stored().row_stride : sums_stride_;
  // Transposing pays only for many rows at a time. Converting a few keeps them in L1.
  const Index loaded_rows = streamed.lies_by_column() ? kGemmGroup : kMicroRows;
  const Index k = part.depth.count;
  const bool in_pairs = part.met_subnormal != nullptr;
  const auto watch = [&](const float* pairs, Index stride, Index height, Index width) {
    if (holds_subnormal_bf16(pairs, stride, height, width)) *part.met_subnormal = true;
  };
  for (Index first = 0; first == 0 || first < k; first += plan_.depth) {
    const Range depth{part.depth.first + first, std::min(plan_.depth, k - first)};
    const Rows source = streamed.stored(rows.first, depth.first);
    pack(packed, depth, columns);
    for (Index c = 0; in_pairs && c < columns.count; c += strip_)
      watch(packed_ + c * depth.count, strip_, depth.count, std::min(strip_, columns.count - c));
    for (Index row = 0; row < rows.count; row += kMicroRows) {
      if (!in_place && row % loaded_rows == 0) {
        streamed.load({rows.first + row, std::min(loaded_rows, rows.count - row)}, depth, streamed_,
                      streamed_stride_, loading_);
      }
      const Index end = std::min(row + kMicroRows, rows.count);
      multiply_panel(
          {.a = in_place ? source.at(row).floats()
                         : streamed_ + row % loaded_rows * streamed_stride_,
           .a_stride = in_place ? source.row_stride : streamed_stride_,
           .b = packed_,
           .c = sums + row * sums_stride,
           .c_stride = sums_stride,
           .rows = end - row,
           .columns = columns.count,
           .depth = depth.count,
           .accumulate = first > 0,
           .in_pairs = in_pairs,
           .upcoming = source.stride == 1 && source.data != nullptr ? source.at(end) : Rows()});
      if (in_pairs) watch(source.at(row).floats(), source.row_stride, end - row, depth.count);
      if (first + plan_.depth < k || (end % kGemmGroup != 0 && end < rows.count)) continue;
      const Index start = row / kGemmGroup * kGemmGroup;
      const Range group{rows.first + start, end - start};
      if (swaps) {
        transpose(sums + start * sums_stride, sums_stride, group.count, columns.count, staging_,
                  kGemmGroup);
        finish(product, columns, group, staging_, kGemmGroup);
      } else {
        finish(product, group, columns, sums + start * sums_stride, sums_stride);
      }
    }
  }
}

void GemmTask::pack(const MatrixView& matrix, Range depth, Range columns) {
  const auto strip_at = [&](Index column) { return packed_ + column * depth.count; };
  if (columns.count % kLanePad != 0)
    std::fill_n(strip_at(columns.count / strip_ * strip_), depth.count * strip_, 0.0F);
  if (matrix.lies_by_column()) {
    for (Index c = 0; c < columns.count; c += strip_) {
      matrix.load(depth, {columns.first + c, std::min(strip_, columns.count - c)}, strip_at(c),
                  strip_, loading_);
    }
    return;
  }
  // Whole rows are read, as they lie in memory, and then dealt to the strips.
  for (Index k = 0; k < depth.count; k += kStagedDepth) {
    const Index count = std::min(kStagedDepth, depth.count - k);
    matrix.load({depth.first + k, count}, columns, staging_, sums_stride_, loading_);
    const Rows staged(TensorView::dense(staging_, DType::f32, {count, sums_stride_}));
    for (Index c = 0; c < columns.count; c += strip_) {
      widen(staged.at(0, c), count, std::min(strip_, columns.count - c), strip_at(c) + k * strip_,
            strip_, /*ahead=*/1);
    }
  }
}

void GemmTask::finish(const Gemm& product, Range rows, Range columns, float* sums, Index stride) {
  const Index width = columns.count;
  // In float64, since folded scales need not fit f32 for the result to.
  for (Index r = 0; product.alpha != 1 && r < rows.count; ++r) {
    float* row = sums + r * stride;
    for (Index c = 0; c < width; ++c) row[c] = static_cast<float>(product.alpha * row[c]);
  }
  // One row is never transposed, so loading it needs no scratch.
  const auto load_row = [&](const MatrixView& matrix, Index r) {
    matrix.load({r, 1}, columns, loading_, width, nullptr);
  };
  if (product.bias) load_row(product.bias, 0);
  for (Index r = 0; product.bias && r < rows.count; ++r)
    add(sums + r * stride, loading_, width, sums + r * stride);
  for (Index r = 0; product.addend && r < rows.count; ++r) {
    load_row(product.addend, rows.first + r);
    add(sums + r * stride, loading_, width, sums + r * stride);
  }
  if (product.c.stored(rows.first, columns.first).floats() != sums)
    product.c.store(rows, columns, sums, stride);
}

}  // namespace kernvet::cpu
