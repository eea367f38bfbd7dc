// What the host tells the kernels that are bound by memory.
#pragma once

#include <array>

#include "optimized/cuda/runtime/views.h"

namespace kernvet::cuda {

inline constexpr int kRun = 8;  // values that a thread moves at once: 16 bytes of a 16-bit type
inline constexpr int kRowThreads = 256;

// The dense path: the runs that a thread holds, and the types that have kernels.
inline constexpr int kForwardRuns = 4, kBackwardRuns = 2;
inline constexpr int kWidestDenseRow = kRowThreads * kForwardRuns * kRun;
inline constexpr int kMostDenseThreads = kWidestDenseRow / (kBackwardRuns * kRun);
inline constexpr std::array kDenseTypes{DType::f32, DType::f16, DType::bf16};

// A dense kernel's variant counts through the types first, and then through the kernel's kinds.
constexpr int variant_of(int type, int kind) {
  return type + kind * static_cast<int>(kDenseTypes.size());
}

// On the dense path, a team of threads takes one piece of a row.
struct Pieces {
  int width = 0;
  Divisor across;  // the pieces of a row
  Divisor team;    // threads
};

struct AddParams {
  Matrix from, addend, to;
};

// Row i of `to` gets the sums over the i-th part of the rows.
struct ColumnSumParams {
  ScaledMatrix from;
  Matrix to;
};

struct SwiGluParams {
  Matrix gate, up, d_out, out, d_gate, d_up;
  float alpha, limit, up_offset;  // the limit may be infinite
  Pieces pieces;
};

struct RmsNormParams {
  static constexpr int kSlab = 8192;  // columns whose d_gamma one block sums in shared memory

  Matrix x, gamma, d_out, out, rstd, d_x;
  Matrix residual, d_residual_out, residual_out, d_residual;
  Matrix d_gamma_parts;  // f32 [parts][E]
  float eps, gamma_offset;
  int team;  // threads to a row, in forward
  Divisor dense_team;
};

struct RopeParams {
  Strided from, to;             // [B,H,S,D]
  Strided cos, sin, positions;  // [P,R/2]; [B,S]
  int heads, tokens, head_dim, pairs;
  Index pos_offset;
  double theta;
  bool interleaved, inverse;
  Strided inv_freq;  // [R/2]
  float mscale;
  Divisor runs;  // of pairs in a head, on the dense path
};

struct QuantizeParams {
  enum class Step { measure, encode, both, global_scale };

  Matrix x, codes, given_scale, scale;
  Word* amax;  // the bits of each block's, or of the history's
  bool one_amax;
  int margin;
  bool saturate, power_of_two;
  float largest;  // of the format
  int block_rows, block_columns, blocks_across;
  Index blocks;
  int team;   // threads that share a part of a block
  int parts;  // of each block
  Step step;
  bool mx;
  Word* tensor_amax;  // NVFP4 alone, where `margin` is for this one
  float* global_scale;
  Pieces pieces;  // each lies within one block
  Divisor rows_of_block, pieces_of_block;
};

// FP4 bytes [rows][pairs] become E4M3 [rows][2 · pairs], or scales are multiplied by a global one.
struct WidenParams {
  Strided from;
  char* to;  // dense
  const float* global_scale;
  Index rows;
  int columns;
};

}  // namespace kernvet::cuda
