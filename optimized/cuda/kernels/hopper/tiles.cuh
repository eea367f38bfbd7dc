// Tiles as TMA writes them and wgmma reads them, their ring, and a warpgroup's products of them.
#pragma once

#include "optimized/cuda/kernels/hopper/instructions.cuh"
#include "optimized/cuda/kernels/partition.cuh"

namespace kernvet::cuda::kernels {

// Panels of 64 columns, one after the other. In a panel, a row's chunks are permuted by its number.
template <DType kType, int kRows, int kColumns>
struct PanelTile {
  static constexpr DType kElementType = kType;
  static constexpr int kElementBytes = 2, kChunkColumns = kChunkBytes / kElementBytes;
  static constexpr int kRowBytes = kColumns * kElementBytes, kBytes = kRows * kRowBytes;
  static constexpr int kPanelRowBytes = kPanelColumns * kElementBytes;
  static constexpr int kPanelBytes = kRows * kPanelRowBytes;

  SharedAddress base;  // a multiple of 1024

  KERNVET_DEVICE SharedAddress at(Word row, Word column) const {
    return base + column / kPanelColumns * kPanelBytes + row * kPanelRowBytes +
           (column % kPanelColumns * kElementBytes ^ row % 8 * kChunkBytes);
  }
  // From a row that is a multiple of 8. The descriptor counts in chunks.
  KERNVET_DEVICE std::uint64_t descriptor(int row, int column) const {
    return matrix_descriptor(base, kPanelBytes) + PanelTile{0}.at(row, column) / kChunkBytes;
  }

  // By one thread. What lies outside the tensor becomes zeros.
  KERNVET_DEVICE void fill(const TensorMap& map, int row, int head, int batch,
                           Mbarrier done) const {
    done.arrive_expecting(kBytes);
#pragma unroll
    for (int column = 0; column < kColumns; column += kPanelColumns)
      copy_box(at(0, column), map, column, row, head, batch, done);
  }
};

// Stages that a producer fills and consumers empty, in order. Each side walks its own copy.
template <class Tile>
class TileRing {
 public:
  KERNVET_DEVICE TileRing(SharedAddress tiles, SharedAddress mbarriers, int stages)
      : tiles_(tiles), mbarriers_(mbarriers), stages_(stages) {}
  static constexpr int kMbarrierBytes = 16;  // of a stage

  // By one thread, before a barrier of the block.
  KERNVET_DEVICE void initialize(int consumer_warps) const {
    for (int stage = 0; stage < stages_; ++stage) {
      full(stage).initialize(1);
      empty(stage).initialize(consumer_warps);
    }
  }

  KERNVET_DEVICE void produce(const TensorMap& map, int row, int head, int batch) {
    empty(stage_).wait(parity_ ^ 1);
    tile().fill(map, row, head, batch, full(stage_));
    advance();
  }

  KERNVET_DEVICE Tile wait() const {
    full(stage_).wait(parity_);
    return tile();
  }
  // By each consumer warp, once its products have ended.
  KERNVET_DEVICE void release() {
    if (lane_index() == 0) empty(stage_).arrive();
    advance();
  }

 private:
  KERNVET_DEVICE Tile tile() const { return {tiles_ + stage_ * Tile::kBytes}; }
  KERNVET_DEVICE Mbarrier full(int stage) const { return {mbarriers_ + stage * kMbarrierBytes}; }
  KERNVET_DEVICE Mbarrier empty(int stage) const { return {full(stage).address + 8}; }
  KERNVET_DEVICE void advance() {
    stage_ = stage_ + 1 == stages_ ? 0 : stage_ + 1;
    parity_ ^= stage_ == 0 ? 1 : 0;
  }

  SharedAddress tiles_, mbarriers_;
  int stages_, stage_ = 0, parity_ = 0;
};

// One warp's 16 rows of a warpgroup's result.
template <DType kType, int kColumns>
using WarpSums = Partition<Instruction<kType>, 16, kColumns>;

template <DType kType, int kColumns>
KERNVET_DEVICE void pin(WarpSums<kType, kColumns>& sums) {
#pragma unroll
  for (int slot = 0; slot < 2; ++slot) sums.each(slot, [](float& value) { pin(value); });
}

// Sums, rounded to be the operand of another product.
template <DType kType, int kDepth>
struct RoundedSums {
  Words<4> steps[kDepth / 16];

  KERNVET_DEVICE void take(const WarpSums<kType, kDepth>& from) {
#pragma unroll
    for (int k = 0; k < kDepth; k += 16) steps[k / 16] = Instruction<kType>::as_a(from.sums[0], k);
  }
};

// Starts c = a bᵀ as one group, for the 64 rows of `a` from `first_row`.
template <DType kType, int kRows, int kColumns, int kDepth>
KERNVET_DEVICE void start_setting(WarpSums<kType, kColumns>& c, PanelTile<kType, kRows, kDepth> a,
                                  int first_row, PanelTile<kType, kColumns, kDepth> b) {
  a.base = a.at(first_row, 0);
  begin_products();
  start_product<kType, kColumns, false>(c.sums[0], a.descriptor(0, 0), b.descriptor(0, 0));
#pragma unroll
  for (int k = 16; k < kDepth; k += 16)
    start_product<kType, kColumns, true>(c.sums[0], a.descriptor(0, k), b.descriptor(0, k));
  commit_products();
}

// Starts c += a b as one group.
template <DType kType, int kColumns, int kDepth>
KERNVET_DEVICE void start_adding(WarpSums<kType, kColumns>& c, RoundedSums<kType, kDepth>& a,
                                 PanelTile<kType, kDepth, kColumns> b) {
  constexpr int kWidth = kColumns < 128 ? kColumns : 128;
  pin(c);
#pragma unroll
  for (int i = 0; i < kDepth / 4; ++i) pin(a.steps[i / 4].words[i % 4]);
  begin_products();
#pragma unroll
  for (int k = 0; k < kDepth; k += 16) {
#pragma unroll
    for (int n = 0; n < kColumns; n += kWidth)
      start_product<kType, kWidth>(c.sums[0] + n / 8, a.steps[k / 16].words, b.descriptor(k, n));
  }
  commit_products();
}

// Waits until c is there, while so many later groups go on.
template <int kGroupsLeft, class Sums>
KERNVET_DEVICE void finish(Sums& c) {
  wait_products<kGroupsLeft>();
  pin(c);
}

}  // namespace kernvet::cuda::kernels
