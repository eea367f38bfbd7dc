// The dense path: a team of threads holds a row, or a piece of one, in registers, so it is read
// once, with all its loads in flight. Every tensor has one type, and rows of whole, aligned runs.
#pragma once

#include "optimized/cuda/blocks/row_params.h"
#include "optimized/cuda/kernels/global_memory.cuh"

namespace kernvet::cuda::kernels {

// Which runs of a row are this thread's.
template <int kRuns>
struct RowShare {
  int first, step, end;  // columns; a row that does not exist ends at 0

  KERNVET_DEVICE RowShare(int team, int its_end, int start = 0)
      : first(start + (thread_index() & (team - 1)) * kRun), step(team * kRun), end(its_end) {}
  KERNVET_DEVICE int column(int run) const { return first + run * step; }
  KERNVET_DEVICE bool has(int run) const { return column(run) < end; }
};

// kRun values as they lie in memory.
template <DType kType>
struct DenseRun {
  static constexpr int kBytes = bytes_of(kType);
  Words<kRun * kBytes / 4> bits;

  KERNVET_DEVICE float operator[](int i) const {
    const Word word = bits.words[i * kBytes / 4];
    if constexpr (kType == DType::f32) return float_of(word);
    if constexpr (kType == DType::f16) return widen_f16(i % 2 == 0 ? word & 0xFFFF : word >> 16);
    return float_of(i % 2 == 0 ? word << 16 : word & 0xFFFF0000);
  }

  // value(first + i) gives each.
  template <class Value>
  static KERNVET_DEVICE DenseRun of(const Value& value, int first = 0) {
    DenseRun run;
#pragma unroll
    for (int i = 0; i < kRun; i += 4 / kBytes) {
      if constexpr (kType == DType::f32) {
        run.bits.words[i] = bits_of(value(first + i));
      } else {
        run.bits.words[i / 2] = pack<kType>(value(first + i), value(first + i + 1));
      }
    }
    return run;
  }
};

// A thread's share of a row, as it lies in memory. Runs that it does not have are zeros.
template <DType kType, int kRuns>
class DenseRow {
 public:
  static constexpr int kCount = kRuns * kRun;

  KERNVET_DEVICE DenseRow(const Matrix& from, int row, const RowShare<kRuns>& share) {
    const char* first = start_of(from, row, share);
#pragma unroll
    for (int run = 0; run < kRuns; ++run)
      runs_[run] = share.has(run) ? load_global<Bits>(first + offset_of(share, run)) : Bits{};
  }

  // For a thread that has its first run, and uses no value of a run that it lacks. Reading the
  // first again in place of those takes fewer instructions than clearing them.
  static KERNVET_DEVICE DenseRow without_zeros(const Matrix& from, int row,
                                               const RowShare<kRuns>& share) {
    DenseRow own;
    const char* first = start_of(from, row, share);
#pragma unroll
    for (int run = 0; run < kRuns; ++run)
      own.runs_[run] = load_global<Bits>(first + (share.has(run) ? offset_of(share, run) : 0));
    return own;
  }

  KERNVET_DEVICE float operator[](int i) const { return runs_[i / kRun][i % kRun]; }

  // value(i) gives each of the kCount.
  template <class Value>
  static KERNVET_DEVICE void store(const Matrix& to, int row, const RowShare<kRuns>& share,
                                   const Value& value) {
    char* first = start_of(to, row, share);
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const Bits bits = Bits::of(value, run * kRun);
      if (share.has(run)) store_global(first + offset_of(share, run), bits);
    }
  }

 private:
  static constexpr int kBytes = bytes_of(kType);
  using Bits = DenseRun<kType>;

  DenseRow() = default;

  // Of the thread's first run. Here and below, unsigned numbers spare a sign extension.
  static KERNVET_DEVICE char* start_of(const Matrix& matrix, int row,
                                       const RowShare<kRuns>& share) {
    return opaque(matrix.data + (static_cast<Word>(row) * matrix.rows.strides[0] +
                                 static_cast<Word>(share.first)) *
                                    kBytes);
  }

  static KERNVET_DEVICE Word offset_of(const RowShare<kRuns>& share, int run) {
    return static_cast<Word>(run * share.step * kBytes);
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
  // A team is a power of two, so the divisor's shift is 31 more than its logarithm.
  const std::uint64_t thread = std::uint64_t{static_cast<Word>(block_index())} * kRowThreads +
                               static_cast<Word>(thread_index());
  return static_cast<int>(thread >> (team.shift - 31));
}

// The piece that this thread's team has, in a block of kRowThreads.
struct OwnPiece {
  int row, number;  // within the row
  RowShare<kForwardRuns> share;

  KERNVET_DEVICE OwnPiece(const Matrix& matrix, const Pieces& pieces)
      : row(pieces.across.quotient(row_of_team(pieces.team))),
        number(row_of_team(pieces.team) - row * pieces.across.value),
        share(
            pieces.team.value,
            row < matrix.rows.size ? smaller((number + 1) * pieces.width, matrix.columns.size) : 0,
            number * pieces.width) {}

  KERNVET_DEVICE bool exists() const { return share.has(0); }
  // For a piece that exists. The values past its end are not to be used.
  template <class Piece>
  KERNVET_DEVICE Piece load(const Matrix& from) const {
    return Piece::without_zeros(from, row, share);
  }
};

// What `reduce` gives, with no loop. Calls must take turns between two
// `scratch` areas, of a word for each warp, since one barrier is all that each has.
template <class Combine>
KERNVET_DEVICE float over_team(float value, int team, Combine combine, SharedAddress scratch) {
  const auto combine_lanes = [&](int lanes, int most_lanes) {
#pragma unroll
    for (int step = 1; step < most_lanes; step *= 2) {
      const float other = shuffle_across(value, step);
      if (step < lanes) value = combine(value, other);
    }
  };
  combine_lanes(team, kWarp);
  if (team <= kWarp) return value;
  if (lane_index() == 0) store_shared(scratch + 4 * warp_index(), value);
  sync_block();
  const int warps = team >> 5;
  value =
      load_shared<float>(scratch + 4 * ((warp_index() & -warps) + (lane_index() & (warps - 1))));
  combine_lanes(warps, kMostDenseThreads / kWarp);
  return value;
}

KERNVET_DEVICE float team_sum(float value, int team, SharedAddress scratch) {
  return over_team(value, team, Sum(), scratch);
}

// The two arguments of variant_of.
template <int kVariant>
inline constexpr int kKindOf = kVariant / kDenseTypes.size();
template <int kVariant>
inline constexpr DType kDenseTypeOf = kDenseTypes[kVariant % kDenseTypes.size()];

}  // namespace kernvet::cuda::kernels
