// The dense path of the norms: a team of threads holds a whole row in registers, so the row is read
// once, with all its loads in flight. Every tensor has one type, and rows of whole, aligned runs.
#pragma once

#include "optimized/cuda/blocks/row_params.h"
#include "optimized/cuda/kernels/global_memory.cuh"

namespace kernvet::cuda::kernels {

// Which runs of a row are this thread's.
template <int kRuns>
struct RowShare {
  int first, step, width;  // columns; the width of a row that does not exist is 0

  KERNVET_DEVICE RowShare(int team, int its_width)
      : first((thread_index() & (team - 1)) * kRun), step(team * kRun), width(its_width) {}
  KERNVET_DEVICE int column(int run) const { return first + run * step; }
  KERNVET_DEVICE bool has(int run) const { return column(run) < width; }
};

// A thread's share of a row, as it lies in memory. Runs that it does not have are zeros.
template <DType kType, int kRuns>
class DenseRow {
 public:
  static constexpr int kCount = kRuns * kRun;

  KERNVET_DEVICE DenseRow(const Matrix& from, int row, const RowShare<kRuns>& share) {
    const char* first = start_of(from, row);
#pragma unroll
    for (int run = 0; run < kRuns; ++run)
      runs_[run] = share.has(run) ? load_global<Bits>(first + offset_of(share, run)) : Bits{};
  }

  KERNVET_DEVICE float operator[](int i) const {
    const Word word = runs_[i / kRun].words[i % kRun * kBytes / 4];
    if constexpr (kType == DType::f32) return float_of(word);
    if constexpr (kType == DType::f16) return widen_f16(i % 2 == 0 ? word & 0xFFFF : word >> 16);
    return float_of(i % 2 == 0 ? word << 16 : word & 0xFFFF0000);
  }

  // value(i) gives each of the kCount.
  template <class Value>
  static KERNVET_DEVICE void store(const Matrix& to, int row, const RowShare<kRuns>& share,
                                   const Value& value) {
    char* first = start_of(to, row);
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      Bits bits;
#pragma unroll
      for (int i = 0; i < kRun; i += 4 / kBytes) {
        const int at = run * kRun + i;
        if constexpr (kType == DType::f32) {
          bits.words[i] = bits_of(value(at));
        } else {
          bits.words[i / 2] = pack<kType>(value(at), value(at + 1));
        }
      }
      if (share.has(run)) store_global(first + offset_of(share, run), bits);
    }
  }

 private:
  static constexpr int kBytes = bytes_of(kType);
  using Bits = Words<kRun * kBytes / 4>;

  static KERNVET_DEVICE char* start_of(const Matrix& matrix, int row) {
    return matrix.data + row * matrix.rows.strides[0] * kBytes;
  }

  // Unsigned, so that no address needs a sign extension.
  static KERNVET_DEVICE Word offset_of(const RowShare<kRuns>& share, int run) {
    return static_cast<Word>(share.column(run)) * kBytes;
  }

  Bits runs_[kRuns];
};

// Calls visit(i) for each i below kCount, unrolled.
template <int kCount, class Visit>
KERNVET_DEVICE void each_of(const Visit& visit) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) visit(i);
}

// Of the row that this thread's team has, in a block of kRowThreads.
KERNVET_DEVICE int row_of_team(const Divisor& team) {
  return block_index() * team.quotient(kRowThreads) + team.quotient(thread_index());
}

// The sum over a team, as `reduce` gives it, with no loop. Calls must take turns between two
// `scratch` areas, of a word for each warp, since one barrier is all that each has.
KERNVET_DEVICE float team_sum(float value, int team, SharedAddress scratch) {
  const auto add_lanes = [&](int lanes, int most_lanes) {
#pragma unroll
    for (int step = 1; step < most_lanes; step *= 2) {
      const float other = shuffle_across(value, step);
      if (step < lanes) value += other;
    }
  };
  add_lanes(team, kWarp);
  if (team <= kWarp) return value;
  if (lane_index() == 0) store_shared(scratch + 4 * warp_index(), value);
  sync_block();
  const int warps = team >> 5;
  value =
      load_shared<float>(scratch + 4 * ((warp_index() & -warps) + (lane_index() & (warps - 1))));
  add_lanes(warps, kMostDenseThreads / kWarp);
  return value;
}

// A variant is the index of its type in kDenseTypes. Those with a residual follow those without.
template <int kVariant>
inline constexpr DType kDenseTypeOf = kDenseTypes[kVariant % kDenseTypes.size()];

}  // namespace kernvet::cuda::kernels
