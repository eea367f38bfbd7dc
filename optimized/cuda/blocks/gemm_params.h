// What the host tells the matrix product, and which products are built.
#pragma once

#include <array>

#include "optimized/cuda/runtime/views.h"

namespace kernvet::cuda {

// The groups split M, and each has its own b. Or they split K, and each has its own c.
struct GemmGroups {
  Strided offsets;  // [count + 1]
  int count = 0;    // 0: one plain product
  bool split_depth = false;
  Index stride = 0, scale_stride = 0;  // from one group's b, or c, to the next
};

// c = alpha · a bᵀ + bias + addend
struct GemmParams {
  ScaledMatrix a;  // [M,K]
  ScaledMatrix b;  // [N,K]
  Matrix c;        // [M,N]
  Matrix bias;     // [1,N]; optional
  Matrix addend;   // [M,N]; optional, and may be c
  double alpha = 1;
  GemmGroups groups;

  // Set by gemm().
  const float* uniform_scales[2] = {};  // taken from a and b, where one serves the whole matrix
  int promote_every = 0;                // products of codes that are summed before they are scaled
  bool is_lean = false;                 // both operands can be copied in whole chunks
  int splits = 1, split_depth = 0;      // blocks that share a tile of c, and the depth of each
  Matrix partial_sums;                  // f32 [splits · M][N]
};

struct GemmVariant {
  DType a = DType::none, b = DType::none;           // in shared memory
  bool a_transposed = false, b_transposed = false;  // the tile lies as [K][M]
  bool codes = false;                               // tiles hold FP8 codes, to be scaled

  bool operator==(const GemmVariant&) const = default;
  // FMA is slow beside any copy, and codes in bf16 tiles have to be widened.
  constexpr bool has_lean_path() const { return a != DType::f32 && codes == is_fp8(a); }
};

inline constexpr auto kGemmVariants = [] {
  std::array<GemmVariant, 14> variants;
  auto next = variants.begin();
  for (const DType type : {DType::f32, DType::f16, DType::bf16}) {
    *next++ = {type, type};               // forward
    *next++ = {type, type, false, true};  // d_x
    *next++ = {type, type, true, true};   // d_weight
  }
  *next++ = {DType::bf16, DType::bf16, false, false, true};
  for (const DType a : {DType::e4m3, DType::e5m2}) {
    for (const DType b : {DType::e4m3, DType::e5m2}) *next++ = {a, b, false, false, true};
  }
  return variants;
}();

struct GemmTile {
  static constexpr int kSide = 128;
  static constexpr int kDepthBytes = 128;
  static constexpr int kStages = 3;
  static constexpr int kThreads = 256;
  static constexpr int kOperandBytes = kSide * kDepthBytes;
  static constexpr int kSharedBytes = kStages * 2 * kOperandBytes;
  static constexpr int kCodeStep = 32;  // the K of the FP8 instruction
};

}  // namespace kernvet::cuda
