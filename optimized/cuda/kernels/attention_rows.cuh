// What the three forward kernels share. A block owns a tile of rows, and a warp some of them,
// whole. For each tile of keys:
//   s = scores     top' = max(top, max s)     rescale = exp(top - top')     w = exp(s - top')
//   total = total · rescale + Σ w             sums = sums · rescale + (w · keep) v
// and at the end out = sums / total, lse = top + ln total. A sink is a first key with no value.
// With split keys, each block leaves (top, total, sums) for attention_combine.
#pragma once

#include "optimized/cuda/kernels/attention_unit.cuh"
#include "optimized/cuda/kernels/partition.cuh"

namespace kernvet::cuda::kernels {

// A block's rows, and its share of the key tiles that their windows reach.
template <int kRows, int kKeys>
struct RowTask {
  Unit unit;
  int first_row, split;
  Span keys;

  explicit KERNVET_DEVICE RowTask(const AttentionParams& p, int block = block_index())
      : unit(p, block / p.splits / p.tiles),
        // Late rows first: under a causal mask they have the most work.
        first_row((p.tiles - 1 - block / p.splits % p.tiles) * kRows),
        split(block % p.splits) {
    const int first = unit.window(first_row).first / kKeys;
    const int end = (unit.window(last_row()).end + kKeys - 1) / kKeys;
    const int each = (larger(end - first, 0) + p.splits - 1) / p.splits;
    keys = {(first + split * each) * kKeys, smaller(first + (split + 1) * each, end) * kKeys};
  }

  // The same task, worked out anew, so that it holds no registers through a main loop.
  KERNVET_DEVICE RowTask again() const { return RowTask(unit.p, unhoisted(block_index())); }

  KERNVET_DEVICE bool exists() const { return first_row < unit.rows; }
  KERNVET_DEVICE int last_row() const {
    return larger(smaller(first_row + kRows, unit.rows) - 1, 0);
  }
  // The keys that every one of its rows sees.
  KERNVET_DEVICE Span common_keys() const {
    return {unit.window(last_row()).first, unit.window(first_row).end};
  }
};

// One warp's running softmax, and its sums of weighted values.
template <DType kType, int kWarpRows, int kDepth, Code kCode = Code::compact>
class RunningRows {
 public:
  using Sums = Partition<Instruction<kType>, kWarpRows, kDepth, kCode>;
  static constexpr int kSlots = Sums::kSlots;

  Sums sums{warp_index() * kWarpRows};

  template <class Task>
  explicit KERNVET_DEVICE RunningRows(const Task& task) {
    const Strided& sinks = task.unit.p.sinks;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const int head = task.unit.head(task.first_row + sums.row(slot));
      top_[slot] = sinks && task.split == 0 ? load_real(sinks, sinks.offset(head)) : -kInfinity;
      total_[slot] = top_[slot] > -kInfinity && fragment_column() == 0 ? 1 : 0;
    }
  }

  // Turns scores into weights.
  template <class Scores>
  KERNVET_DEVICE void weigh(Scores& scores) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const float base = raise_top(scores, slot, 1);
      scores.each(slot, [&](float& x) { total_[slot] += x = exp_approx(x - base); });
    }
  }

  // The same from q·k, for a positive scale, with one FMA before each ex2. The offset of that FMA
  // is rounded, so a large top is subtracted apart.
  template <class Scores>
  KERNVET_DEVICE void weigh_products(Scores& scores, float scale) {
    float base[kSlots], factor = scale * kLog2E, largest = 0;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      base[slot] = raise_top(scores, slot, scale);
      largest = fmaxf(largest, fabsf(base[slot]));
    }
    if (largest > kLargestFoldedTop) [[unlikely]] {
      factor = kLog2E;
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        scores.each(slot, [&](float& x) { x = x * scale - base[slot]; });
        base[slot] = 0;
      }
    }
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const float offset = base[slot] * -kLog2E;
      scores.each(slot, [&](float& x) {
        total_[slot] += x = exp2_approx(multiply_add(x, factor, offset));
      });
    }
  }

  // Between weighing a tile and adding its values.
  KERNVET_DEVICE void rescale_sums() {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) sums.scale_row(slot, rescale_[slot]);
  }

  // Through an f32 tile that lies over all the others. `sync` is a barrier of the kThreads.
  template <int kThreads, int kRows, int kKeys, class Sync>
  KERNVET_DEVICE void write(const RowTask<kRows, kKeys>& task, const Sync& sync) {
    const Unit& unit = task.unit;
    const AttentionParams& p = unit.p;
    const bool whole = p.splits == 1;
    const float common = p.kept * unit.head_scale(p.v_scale, unit.kv_head);
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const int row = task.first_row + sums.row(slot);
      const float total = reduce(total_[slot], 4, Sum());
      sums.scale_row(slot, !whole ? common : total == 0 ? 0 : common / total);
      if (row >= unit.rows || fragment_column() != 0) continue;
      if (!whole) {
        store_global(p.row_pairs + 2 * unit.workspace_row(row, task.split),
                     Pair{top_[slot], total});
      } else if (p.lse) {
        store_real(p.lse, unit.row_offset(p.lse, row), top_[slot] + logf(total));
      }
    }
    const SharedTile<DType::f32, kDepth> result{0};
    sync();
    sums.store(result);
    sync();
    drain_rows<kRows, kThreads>(
        result, {unit.rows - task.first_row, p.value_dim},
        [&](int r, int column, const Values<4>& values) {
          const int row = task.first_row + r;
          if (whole)
            return values.store(
                p.out, {unit.row_offset(p.out, row), p.out.strides[3], column, p.value_dim});
          values.store({reinterpret_cast<char*>(p.row_sums), DType::f32, true},
                       {unit.workspace_row(row, task.split) * kDepth, 1, column, kDepth});
        });
  }

 private:
  static constexpr float kLargestFoldedTop = 256;  // weights are then within 2^-16

  // Returns what to subtract from the row's scores.
  template <class Scores>
  KERNVET_DEVICE float raise_top(Scores& scores, int slot, float scale) {
    float largest = -kInfinity;
    scores.each(slot, [&](float x) { largest = fmaxf(largest, x); });
    const float top = fmaxf(top_[slot], reduce(largest, 4, Max()) * scale);
    const float base = top == -kInfinity ? 0 : top;  // or an empty row would get -inf - -inf
    rescale_[slot] = exp_approx(top_[slot] - base);
    top_[slot] = top;
    total_[slot] *= rescale_[slot];
    return base;
  }

  float top_[kSlots], rescale_[kSlots];
  float total_[kSlots];  // this thread's share of each row's
};

}  // namespace kernvet::cuda::kernels
