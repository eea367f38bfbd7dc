// A warp's level: its part of a block's product, summed in f32 registers.
#pragma once

#include "optimized/cuda/kernels/instruction.cuh"

namespace kernvet::cuda::kernels {

// How a tile holds a product's operand.
template <class Tile, bool kIsTransposed>
struct Operand {
  static constexpr bool kTransposed = kIsTransposed;
  Tile tile;
};
template <class Tile>
KERNVET_DEVICE Operand<Tile, false> rows_of(Tile tile) {
  return {tile};
}
template <class Tile>
KERNVET_DEVICE Operand<Tile, true> columns_of(Tile tile) {
  return {tile};
}

// A compact product is a loop, which spares registers and code for a kernel's options.
enum class Code { compact, unrolled };

template <class Step, int kRows, int kColumns, Code kCode = Code::compact>
struct Partition {
  static_assert(kRows % 16 == 0 && kColumns % 16 == 0);
  static constexpr int kSlots = kRows / 8;  // the rows that a thread has a share of

  int first_row = 0, first_column = 0;  // in the block's tile
  float sums[kRows / 16][kColumns / 8][4] = {};

  KERNVET_DEVICE int row(int slot) const {
    return first_row + 8 * slot + fragment_row(unhoisted_lane_index());
  }

  KERNVET_DEVICE Partition<Step, 16, kColumns, kCode> sixteen_rows(int m) const {
    Partition<Step, 16, kColumns, kCode> piece{first_row + 16 * m, first_column};
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i) piece.sums[0][i / 4][i % 4] = sums[m][i / 4][i % 4];
    return piece;
  }

  // visit(x) for each value that this thread has in a row.
  template <class Visit>
  KERNVET_DEVICE void each(int slot, const Visit& visit) {
#pragma unroll
    for (int i = 0; i < kColumns / 4; ++i) visit(sums[slot / 2][i / 2][slot % 2 * 2 + i % 2]);
  }
  // visit(column, x, y) for each pair of neighbours that this thread has in a row.
  template <class Visit>
  KERNVET_DEVICE void each_pair(int slot, const Visit& visit) {
    const int column = first_column + fragment_column(unhoisted_lane_index());
#pragma unroll
    for (int n = 0; n < kColumns / 8; ++n) {
      float* pair = &sums[slot / 2][n][slot % 2 * 2];
      visit(column + 8 * n, pair[0], pair[1]);
    }
  }
  // visit(column, pair, the same pair of `other`).
  template <class Visit>
  KERNVET_DEVICE void each_pair(int slot, Partition& other, const Visit& visit) {
    const int column = first_column + fragment_column(unhoisted_lane_index());
#pragma unroll
    for (int n = 0; n < kColumns / 8; ++n) {
      visit(column + 8 * n, &sums[slot / 2][n][slot % 2 * 2],
            &other.sums[slot / 2][n][slot % 2 * 2]);
    }
  }

  KERNVET_DEVICE void scale_row(int slot, float factor) {
    each(slot, [&](float& x) { x *= factor; });
  }
  KERNVET_DEVICE void scale(float factor) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) scale_row(slot, factor);
  }

  template <class Tile>
  KERNVET_DEVICE void store(Tile tile) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const int r = row(slot);
      each_pair(slot, [&](int column, float x, float y) { tile.store_pair(r, column, x, y); });
    }
  }

  // sums[r][c] += Σ a[r][k] · b[c][k], over kDepth values of k.
  template <int kDepth, class A, class B>
  KERNVET_DEVICE void add_product(A a, B b, int first_k = 0) {
    [[maybe_unused]] constexpr int kUnroll = kCode == Code::compact ? Step::kUnroll : kDepth;
    const int lane = unhoisted_lane_index();
#pragma unroll kUnroll
    for (int step = 0; step < kDepth / Step::kDepth; ++step) {
      const int k = first_k + step * Step::kDepth;
      add_step(b, first_column, k, lane, [&](int m) {
        return Step::template load_a<A::kTransposed>(a.tile, first_row + 16 * m, k, lane);
      });
    }
  }

  // Where this lane starts in each operand's tile. A loop over tiles that can spare two registers
  // keeps these, and then works out no address but by LaneTile. Only for the tensor cores.
  struct Starts {
    Word in_a, in_b;
  };
  template <class A, class B>
  KERNVET_DEVICE Starts starts_in() const {
    const int lane = unhoisted_lane_index();
    return {static_cast<Word>(opaque(Step::template address<true, A::kTransposed>(
                decltype(A::tile){0}, first_row, 0, lane))),
            static_cast<Word>(opaque(Step::template address<false, B::kTransposed>(
                decltype(B::tile){0}, first_column, 0, lane)))};
  }
  template <int kDepth, class A, class B>
  KERNVET_DEVICE void add_product(A a, B b, Starts starts) {
    const LaneTile<decltype(A::tile)> of_a{a.tile.base + starts.in_a};
    const Operand<LaneTile<decltype(B::tile)>, B::kTransposed> of_b{{b.tile.base + starts.in_b}};
#pragma unroll
    for (int k = 0; k < kDepth; k += Step::kDepth) {
      add_step(of_b, 0, k, 0,
               [&](int m) { return Step::template load_a<A::kTransposed>(of_a, 16 * m, k, 0); });
    }
  }

  // The same, with `a` straight from the registers of an earlier product.
  template <int kDepth, class B>
  KERNVET_DEVICE void add_product(const Partition<Step, kRows, kDepth, kCode>& a, B b) {
    const int lane = unhoisted_lane_index();
#pragma unroll
    for (int k = 0; k < kDepth; k += Step::kDepth)
      add_step(b, first_column, k, lane, [&](int m) { return Step::as_a(a.sums[m], k); });
  }

  template <class B, class GetA>
  KERNVET_DEVICE void add_step(B b, int first_of_b, int k, int lane, const GetA& get_a) {
    typename Step::A a[kRows / 16];
#pragma unroll
    for (int m = 0; m < kRows / 16; ++m) a[m] = get_a(m);
#pragma unroll
    for (int n = 0; n < kColumns / 16; ++n) {
      const auto fragment =
          Step::template load_b<B::kTransposed>(b.tile, first_of_b + 16 * n, k, lane);
#pragma unroll
      for (int m = 0; m < kRows / 16; ++m)
        Step::multiply(sums[m][2 * n], sums[m][2 * n + 1], a[m], fragment);
    }
  }
};

}  // namespace kernvet::cuda::kernels
