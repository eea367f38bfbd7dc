// c = alpha · a bᵀ + bias + addend. A block owns 128×128 of c and a warp 64×32, while tiles of a
// and b pass through a ring of three stages.
//
// Tensor cores sum FP8 products in about 14 bits, so those sums start again at each scale block,
// and at least every 128 products; each is then scaled and added in f32.
#pragma once

#include "optimized/cuda/blocks/gemm_params.h"
#include "optimized/cuda/kernels/partition.cuh"

namespace kernvet::cuda::KERNVET_TARGET {

// A block's tile of c, and the part of the depth that it sums.
struct GemmPlace {
  int first_row, row_end, first_column, first_k, k_end;
  int b_group, c_group;

  static KERNVET_DEVICE GemmPlace of_block(const GemmParams& p) {
    constexpr int kSide = GemmTile::kSide;
    const int rows = p.c.rows.size, depth = p.a.matrix.columns.size;
    const int row_tiles = (rows + kSide - 1) / kSide,
              column_tiles = (p.c.columns.size + kSide - 1) / kSide;
    if (p.groups.count == 0) {
      // In bands of 8 row tiles, so that blocks that run together share their operands in L2.
      const int band = block_index() / (8 * column_tiles) * 8,
                within = block_index() % (8 * column_tiles);
      const int height = smaller(row_tiles - band, 8);
      return {(band + within % height) * kSide, rows, within / height * kSide, 0, depth, 0, 0};
    }
    const auto start = [&](int group) {
      return static_cast<int>(load_integer(p.groups.offsets, p.groups.offsets.offset(group)));
    };
    const int first_column = block_index() % column_tiles * kSide;
    int tile = block_index() / column_tiles;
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

 public:
  using Params = GemmParams;
  static constexpr int kLeastBlocks = kCodes || kA == DType::f32 ? 1 : 2;

  static KERNVET_DEVICE void run(const Params& p) {
    const GemmPlace part = GemmPlace::of_block(p);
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

  KERNVET_DEVICE void multiply() {
    const int depth = at_.k_end - at_.first_k;
    const bool has_work = at_.first_row + sums_.first_row < at_.row_end &&
                          at_.first_column + sums_.first_column < p_.c.columns.size;
    Sums partial{sums_.first_row, sums_.first_column};
    // The first rounds only fill the ring.
    int stage = 1;
#pragma unroll 1
    for (int k = (1 - kStages) * kDepth; k < depth;
         k += kDepth, stage = stage + 1 == kStages ? 0 : stage + 1) {
      wait_copies(kStages - 2);
      sync_block();
      if (const int ahead = k + (kStages - 1) * kDepth; ahead < depth) {
        const int vacant = stage == 0 ? kStages - 1 : stage - 1;
        read<kA, kATransposed>(a_tile(vacant), p_.a, at_.first_row, at_.row_end, 0,
                               at_.first_k + ahead);
        read<kB, kBTransposed>(b_tile(vacant), p_.b, at_.first_column, p_.c.columns.size,
                               at_.b_group, at_.first_k + ahead);
      }
      commit_copies();
      if (k < 0 || !has_work) continue;
      if constexpr (kCodes) {
#pragma unroll 1
        for (int step = k; step < smaller(k + kDepth, depth); step += kCodeStep) {
          partial.template add_product<kCodeStep>(a_tile(stage), b_tile(stage), step - k);
          if (((step + kCodeStep) & (p_.promote_every - 1)) == 0 || step + kCodeStep >= depth)
            promote(partial, step);
        }
      } else {
        sums_.template add_product<kDepth>(a_tile(stage), b_tile(stage));
      }
    }
    sync_block();
    write_result();
  }

  KERNVET_DEVICE void promote(Sums& partial, int k) {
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

  // Any axis may be in parts.
  KERNVET_DEVICE Values<4> load_run(const Matrix& from, int row, int column) const {
    if (from.columns.splits == 0) return Values<4>::load(from, row, column);
    Values<4> run;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      run.at[i] =
          column + i < from.columns.size ? load_real(from, from.offset(row, column + i)) : 0;
    return run;
  }

  KERNVET_DEVICE void write_result() {
    // In float64, since the folded scales need not fit f32 for the result to.
    double alpha = p_.alpha;
#pragma unroll
    for (const float* scale : p_.uniform_scales)
      alpha *= scale != nullptr ? load_global<float>(scale) : 1;
    const bool fits = fabs(alpha) > 0x1p-120 && fabs(alpha) < 0x1p120;
    if (fits) sums_.scale(static_cast<float>(alpha));
    const SharedTile<DType::f32, kSide> result{0};
    sums_.store(result);
    sync_block();
    const Matrix& c = p_.c;
    drain_rows<kSide, kThreads>(
        result, {at_.row_end - at_.first_row, c.columns.size - at_.first_column},
        [&](int r, int at, Values<4> run) {
          const int row = at_.first_row + r, column = at_.first_column + at;
          const Values<4> bias = p_.bias ? load_run(p_.bias, 0, column) : Values<4>{};
          const Values<4> addend =
              p_.addend ? Values<4>::load(p_.addend, row, column) : Values<4>{};
#pragma unroll
          for (int i = 0; i < 4; ++i)
            run.at[i] = (fits ? run.at[i] : static_cast<float>(alpha * run.at[i])) + bias.at[i] +
                        addend.at[i];
          Run part = Values<4>::run_of(c, row, column);
          part.row += at_.c_group * p_.groups.stride;
          if (c.columns.splits == 0) return run.store(c, part);
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            if (column + i < c.columns.size)
              store_real(c, part.row + c.columns.offset(column + i), run.at[i]);
          }
        });
  }

  const Params& p_;
  GemmPlace at_;
  Sums sums_;
};

template <bool kFp8, int kVariant = 0>
void add_gemms(KernelTable& table) {
  if constexpr (is_fp8(kGemmVariants[kVariant].a) == kFp8)
    add_kernel<Gemm<kVariant>>(table, "gemm", kVariant);
  if constexpr (kVariant + 1 < kGemmVariants.size()) add_gemms<kFp8, kVariant + 1>(table);
}

}  // namespace kernvet::cuda::KERNVET_TARGET
