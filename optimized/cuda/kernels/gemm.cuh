// c = alpha · a bᵀ + bias + addend. A block owns 128×128 of c and a warp 64×32, while tiles of a
// and b pass through a ring of three stages.
//
// Tensor cores sum FP8 products in about 14 bits, so those sums start again at each scale block,
// and at least every 128 products; each is then scaled and added in f32.
//
// With few tiles of c, blocks also split the depth. Each then leaves its sums for GemmCombine.
#pragma once

#include "optimized/cuda/kernels/gemm_result.cuh"
#include "optimized/cuda/kernels/partition.cuh"

namespace kernvet::cuda::kernels {

// A block's tile of c, and the part of the depth that it sums.
struct GemmPlace {
  int first_row, row_end, first_column, first_k, k_end;
  int b_group, c_group;  // with a split depth, c_group is the split

  static KERNVET_DEVICE GemmPlace of_block(const GemmParams& p, int block) {
    constexpr int kSide = GemmTile::kSide;
    const int rows = p.c.rows.size, depth = p.a.matrix.columns.size;
    const int row_tiles = (rows + kSide - 1) / kSide,
              column_tiles = (p.c.columns.size + kSide - 1) / kSide;
    if (p.splits > 1) {
      const int split = block % p.splits, tile = block / p.splits;
      const int first_k = split * p.split_depth;
      return {tile % row_tiles * kSide,
              rows,
              tile / row_tiles * kSide,
              first_k,
              smaller(first_k + p.split_depth, depth),
              0,
              split};
    }
    if (p.groups.count == 0) {
      // In bands of 8 row tiles, so that blocks that run together share their operands in L2.
      const int band = block / (8 * column_tiles) * 8, within = block % (8 * column_tiles);
      const int height = smaller(row_tiles - band, 8);
      return {(band + within % height) * kSide, rows, within / height * kSide, 0, depth, 0, 0};
    }
    const auto start = [&](int group) {
      return static_cast<int>(load_integer(p.groups.offsets, p.groups.offsets.offset(group)));
    };
    const int first_column = block % column_tiles * kSide;
    int tile = block / column_tiles;
    if (p.groups.split_depth) {
      const int group = tile / row_tiles;
      return {tile % row_tiles * kSide, rows, first_column, start(group),
              start(group + 1),         0,    group};
    }
    for (int group = 0, first = 0; group < p.groups.count; ++group) {
      const int end = start(group + 1), tiles = (end - first + kSide - 1) / kSide;
      if (tile < tiles) return {first + tile * kSide, end, first_column, 0, depth, group, 0};
      tile -= tiles;
      first = end;
    }
    return {};
  }
};

template <int kVariant>
class Gemm : public GemmTile {
  static constexpr GemmVariant kKind = kGemmVariants[kVariant];
  static constexpr DType kA = kKind.a, kB = kKind.b;
  static constexpr bool kATransposed = kKind.a_transposed, kBTransposed = kKind.b_transposed,
                        kCodes = kKind.codes;
  static constexpr int kDepth = kDepthBytes / bytes_of(kA);
  static constexpr bool kHasLeanPath = kKind.has_lean_path();
  static constexpr bool kKeepsStarts = kHasLeanPath && !kCodes;

 public:
  using Params = GemmParams;
  static constexpr int kLeastBlocks = kCodes || kA == DType::f32 ? 1 : 2;

  static KERNVET_DEVICE void run(const Params& p) {
    const GemmPlace part = GemmPlace::of_block(p, block_index());
    if (part.first_row < part.row_end) Gemm(p, part).multiply();
  }

 private:
  using Sums = Partition<Instruction<kA, kB>, 64, 32>;
  template <DType kType, bool kTransposed>
  using Input = Operand<SharedTile<kType, kTransposed ? kSide : kDepth>, kTransposed>;
  using A = Input<kA, kATransposed>;
  using B = Input<kB, kBTransposed>;

  KERNVET_DEVICE Gemm(const Params& p, const GemmPlace& part)
      : p_(p), at_(part), sums_{(warp_index() & 1) * 64, (warp_index() >> 1) * 32} {}

  static KERNVET_DEVICE A a_tile(int stage) {
    return {{static_cast<Word>(2 * stage * kOperandBytes)}};
  }
  static KERNVET_DEVICE B b_tile(int stage) { return {{a_tile(stage).tile.base + kOperandBytes}}; }

  template <DType kType, bool kTransposed>
  KERNVET_DEVICE void read(Input<kType, kTransposed> to, const ScaledMatrix& from, int first,
                           int end, int group, int k) const {
    constexpr int kRows = kTransposed ? kDepth : kSide;
    const Matrix& matrix = from.matrix;
    const int rows = end - first, depth = at_.k_end - k;
    const Index shift = group * p_.groups.stride;
    const Extent extent = kTransposed ? Extent{depth, rows} : Extent{rows, depth};
    if (matrix.dtype == kType && (kTransposed ? from.plain_columns : matrix.is_plain())) {
      const Index stride = (kTransposed ? matrix.columns : matrix.rows).strides[0];
      const Index corner = shift + (kTransposed ? k * stride + first : first * stride + k);
      return copy_rows<kRows, kThreads>(to.tile, matrix.data, extent,
                                        [&](int row) { return corner + row * stride; });
    }
    gather_rows<kRows, kThreads>(to.tile, extent, [&](int r, int c) {
      const int row = first + (kTransposed ? c : r), column = k + (kTransposed ? r : c);
      if constexpr (is_fp8(kType)) {
        return load_byte(matrix, shift + matrix.offset(row, column));
      } else if constexpr (kCodes) {
        return load_real_or_code(matrix, shift + matrix.offset(row, column));
      } else {
        return load_real_or_code(matrix, shift + matrix.offset(row, column)) *
               load_scale(from, row, column, group * p_.groups.scale_stride);
      }
    });
  }

  // The lean path of an operand that is copied in whole chunks.
  template <class Input>
  class Stream {
    static constexpr bool kTransposed = Input::kTransposed;

   public:
    KERNVET_DEVICE Stream(const Matrix& from, Index shift, int first, int end, int k)
        : from_(from),
          rows_(end - first),
          stream_(from.address(shift + from.offset(first, k)),
                  (kTransposed ? from.columns : from.rows).strides[0]) {}

    KERNVET_DEVICE void copy_next(Input to, int depth) {
      stream_.copy(to.tile, kTransposed ? Extent{depth, rows_} : Extent{rows_, depth});
      stream_.advance(kDepth * from_.columns.strides[0]);
    }

   private:
    const Matrix& from_;
    int rows_;
    TileStream<kTransposed ? kDepth : kSide, kThreads, decltype(Input::tile)> stream_;
  };

  KERNVET_DEVICE void multiply() {
    const int columns = p_.c.columns.size;
    if (kHasLeanPath && p_.is_lean) {
      Stream<A> a(p_.a.matrix, 0, at_.first_row, at_.row_end, at_.first_k);
      Stream<B> b(p_.b.matrix, at_.b_group * p_.groups.stride, at_.first_column, columns,
                  at_.first_k);
      add_all_tiles([&](int stage, int k) {
        a.copy_next(a_tile(stage), at_.k_end - k);
        b.copy_next(b_tile(stage), at_.k_end - k);
      });
    } else {
      add_all_tiles([&](int stage, int k) {
        read<kA, kATransposed>(a_tile(stage), p_.a, at_.first_row, at_.row_end, 0, k);
        read<kB, kBTransposed>(b_tile(stage), p_.b, at_.first_column, columns, at_.b_group, k);
      });
    }
    sync_block();
    write_result();
  }

  // request(stage, k) starts to fill both tiles of a stage.
  template <class Request>
  KERNVET_DEVICE void add_all_tiles(const Request& request) {
    const bool has_work =
        same_in_warp(at_.first_row + sums_.first_row < at_.row_end &&
                     at_.first_column + sums_.first_column < p_.c.columns.size) != 0;
    Sums partial{sums_.first_row, sums_.first_column};
    [[maybe_unused]] typename Sums::Starts starts{};
    if constexpr (kKeepsStarts) starts = sums_.template starts_in<A, B>();
    // The first rounds only fill the ring.
    int stage = 1;
#pragma unroll 1
    for (int k = at_.first_k + (1 - kStages) * kDepth; k < at_.k_end;
         k += kDepth, stage = stage + 1 == kStages ? 0 : stage + 1) {
      wait_copies(kStages - 2);
      sync_block();
      if (const int ahead = k + (kStages - 1) * kDepth; ahead < at_.k_end)
        request(stage == 0 ? kStages - 1 : stage - 1, ahead);
      commit_copies();
      if (k < at_.first_k || !has_work) continue;
      if constexpr (kCodes) {
#pragma unroll 1
        for (int step = k; step < smaller(k + kDepth, at_.k_end); step += kCodeStep) {
          partial.template add_product<kCodeStep>(a_tile(stage), b_tile(stage), step - k);
          if (((step + kCodeStep) & (p_.promote_every - 1)) == 0 || step + kCodeStep >= at_.k_end)
            promote(partial, step);
        }
      } else if constexpr (kKeepsStarts) {
        sums_.template add_product<kDepth>(a_tile(stage), b_tile(stage), starts);
      } else {
        sums_.template add_product<kDepth>(a_tile(stage), b_tile(stage));
      }
    }
  }

  KERNVET_DEVICE void promote(Sums& partial, int k) {
    if (p_.a.scales == nullptr && p_.b.scales == nullptr) {  // they are in alpha
#pragma unroll
      for (int slot = 0; slot < Sums::kSlots; ++slot) {
        sums_.each_pair(slot, partial, [](int, float* sum, float* part) {
          sum[0] += std::exchange(part[0], 0.0F);
          sum[1] += std::exchange(part[1], 0.0F);
        });
      }
      return;
    }
    const auto scale = [&](const ScaledMatrix& of, int row, int group) {
      return load_scale(of, smaller(row, of.matrix.rows.size - 1), k,
                        group * p_.groups.scale_stride);
    };
    const int column = sums_.first_column + fragment_column(unhoisted_lane_index());
    float b_scales[8];
#pragma unroll
    for (int i = 0; i < 8; ++i)
      b_scales[i] = scale(p_.b, at_.first_column + column + i / 2 * 8 + i % 2, at_.b_group);
#pragma unroll
    for (int slot = 0; slot < Sums::kSlots; ++slot) {
      const float a_scale = scale(p_.a, at_.first_row + sums_.row(slot), 0);
      int i = 0;
      sums_.each_pair(slot, partial, [&](int, float* sum, float* part) {
#pragma unroll
        for (int n = 0; n < 2; ++n) {
          sum[n] = multiply_add(part[n] * a_scale, b_scales[i++], sum[n]);
          part[n] = 0;
        }
      });
    }
  }

  KERNVET_DEVICE void write_result() {
    const SharedTile<DType::f32, kSide> tile{0};
    sums_.store(tile);
    sync_block();
    // Worked out anew, so that it holds no registers through the main loop.
    const GemmPlace at = GemmPlace::of_block(p_, unhoisted(block_index()));
    const GemmResult result(p_);
    drain_rows<kSide, kThreads>(
        tile, {at.row_end - at.first_row, p_.c.columns.size - at.first_column},
        [&](int r, int c, const Values<4>& sums) {
          const int row = at.first_row + r, column = at.first_column + c;
          if (p_.splits == 1) return result.write(sums, row, column, at.c_group);
          sums.store(p_.partial_sums, at.c_group * p_.c.rows.size + row, column);
        });
  }

  const Params& p_;
  GemmPlace at_;
  Sums sums_;
};

template <bool kFp8, int kVariant = 0>
void add_gemms(KernelTable& table) {
  if constexpr (is_fp8(kGemmVariants[kVariant].a) == kFp8) add_kernel<Gemm<kVariant>>(table);
  if constexpr (kVariant + 1 < kGemmVariants.size()) add_gemms<kFp8, kVariant + 1>(table);
}

}  // namespace kernvet::cuda::kernels
