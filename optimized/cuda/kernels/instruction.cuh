// The instruction's level: one step of c[16,16] += a[16,kDepth] b[16,kDepth]ᵀ by a warp.
//
// A lane holds c's rows lane/4 and lane/4 + 8, at columns 2·(lane%4) and the next of each 8. The
// FMA step keeps that layout, so everything above this level serves f32 too. An operand is
// kTransposed if its tile lies as [depth][16 rows].
#pragma once

#include "optimized/cuda/kernels/stage.cuh"

namespace kernvet::cuda::kernels {

KERNVET_DEVICE int fragment_row(int lane = lane_index()) { return lane >> 2; }
KERNVET_DEVICE int fragment_column(int lane = lane_index()) { return (lane & 3) * 2; }

// The tensor cores. FP8 operands cannot be transposed.
template <DType kA, DType kB = kA>
struct Instruction {
  static constexpr int kDepth = 32 / bytes_of(kA);
  static constexpr int kUnroll = 4;  // 128 bytes, the period of the swizzle
  using A = Words<4>;
  using B = Words<4>;

  // What a lane gives ldmatrix for the four 8×8 quarters of 16 rows of `a`, or else of `b`.
  template <bool kOfA, bool kTransposed, class Tile>
  static KERNVET_DEVICE SharedAddress address(Tile tile, int row, int k, int lane) {
    constexpr bool kDownFirst = kOfA != kTransposed;
    const int odd = lane >> 3 & 1, high = lane >> 4;
    return tile.in_piece(kTransposed ? k : row, kTransposed ? row : k,
                         (kDownFirst ? odd : high) * 8 + (lane & 7),
                         (kDownFirst ? high : odd) * Tile::kChunkColumns);
  }
  template <bool kTransposed, class Tile>
  static KERNVET_DEVICE A load_a(Tile tile, int row, int k, int lane) {
    A a;
    load_matrices<kTransposed>(a.words, address<true, kTransposed>(tile, row, k, lane));
    return a;
  }
  template <bool kTransposed, class Tile>
  static KERNVET_DEVICE B load_b(Tile tile, int row, int k, int lane) {
    B b;
    load_matrices<kTransposed>(b.words, address<false, kTransposed>(tile, row, k, lane));
    return b;
  }

  // Columns from k of 16 rows of an earlier result, which already lie in the right lanes.
  template <int kTiles>
  static KERNVET_DEVICE A as_a(const float (&c)[kTiles][4], int k) {
    const float(&left)[4] = c[k / 8], (&right)[4] = c[k / 8 + 1];
    return {{pack<kA>(left[0], left[1]), pack<kA>(left[2], left[3]), pack<kA>(right[0], right[1]),
             pack<kA>(right[2], right[3])}};
  }

  static KERNVET_DEVICE void multiply(float (&left)[4], float (&right)[4], const A& a, const B& b) {
    mma<kA, kB>(left, a.words, b.words[0], b.words[1]);
    mma<kA, kB>(right, a.words, b.words[2], b.words[3]);
  }
};

// Plain FMA.
template <>
struct Instruction<DType::f32> {
  static constexpr int kDepth = 4;
  static constexpr int kUnroll = 1;
  struct alignas(16) Line {
    float at[kDepth];
  };
  struct A {
    Line rows[2];
  };
  struct B {
    Line rows[4];
  };

  template <bool kTransposed, class Tile>
  static KERNVET_DEVICE Line line(Tile tile, int row, int k) {
    Line result;
    if constexpr (kTransposed) {
#pragma unroll
      for (int i = 0; i < kDepth; ++i) result.at[i] = load_shared<float>(tile.at(k + i, row));
    } else {
      result = load_shared<Line>(tile.at(row, k));
    }
    return result;
  }
  template <bool kTransposed, class Tile>
  static KERNVET_DEVICE A load_a(Tile tile, int row, int k, int lane) {
    return {{line<kTransposed>(tile, row + fragment_row(lane), k),
             line<kTransposed>(tile, row + fragment_row(lane) + 8, k)}};
  }
  template <bool kTransposed, class Tile>
  static KERNVET_DEVICE B load_b(Tile tile, int row, int k, int lane) {
    B b;
#pragma unroll
    for (int n = 0; n < 4; n += 2) {
      const int first = row + 4 * n + fragment_column(lane);
      if constexpr (kTransposed) {
#pragma unroll
        for (int i = 0; i < kDepth; ++i) {
          const Pair pair = load_shared<Pair>(tile.at(k + i, first));
          b.rows[n].at[i] = pair.x;
          b.rows[n + 1].at[i] = pair.y;
        }
      } else {
        b.rows[n] = line<false>(tile, first, k);
        b.rows[n + 1] = line<false>(tile, first + 1, k);
      }
    }
    return b;
  }

  template <int kTiles>
  static KERNVET_DEVICE A as_a(const float (&c)[kTiles][4], int k) {
    A a;
#pragma unroll
    for (int i = 0; i < 2 * kDepth; ++i) {
      const int half = i / kDepth, column = k % 8 + i % kDepth;
      a.rows[half].at[i % kDepth] =
          shuffle(c[k / 8][2 * half + column % 2], (lane_index() & ~3) + column / 2);
    }
    return a;
  }

  static KERNVET_DEVICE void multiply(float (&left)[4], float (&right)[4], const A& a, const B& b) {
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        left[i] = multiply_add(a.rows[i / 2].at[k], b.rows[i % 2].at[k], left[i]);
        right[i] = multiply_add(a.rows[i / 2].at[k], b.rows[2 + i % 2].at[k], right[i]);
      }
    }
  }
};

}  // namespace kernvet::cuda::kernels
