// What the host tells the attention kernels.
//
// The query heads of a GQA group are folded into rows (row = query · group + head), so they share
// each load of K and V, a decode step fills more of a tile, and d_k and d_v come out summed.
#pragma once

#include "optimized/cuda/blocks/tiles.h"
#include "optimized/cuda/runtime/tensor_map.h"

namespace kernvet::cuda {

inline constexpr int kPassThreads = 128;  // of the small kernels around the two main ones

// A number, plus the one in device memory if there is a pointer.
struct Counter {
  std::uint64_t value = 0;
  const std::uint64_t* pointer = nullptr;
};

struct AttentionParams {
  Strided q, k, v, out, d_out, d_q, d_k, d_v;  // [B,H,rows,width]
  Strided lse;                                 // [B,Hq,rows]
  Strided bias, mask, keep, keep_out;          // [B,Hq,rows,keys]
  Strided slopes, q_scale, k_scale, v_scale;   // [B,heads]
  Strided sinks, d_sinks, seqlens_k, cu_seqlens_q, cu_seqlens_k;

  int batch, kv_heads, head_dim, value_dim;
  int query_rows, key_rows;  // Sq and Sk; packed: Tq and Tk
  int longest_rows, longest_keys;
  Divisor group;
  int reach_left, reach_right;
  bool top_left;
  float scale, softcap;

  bool dropout;
  Word keep_from;  // Philox's numbers below this are dropped
  float kept;      // 1 / (1 - dropout_p)
  Counter seed, offset;

  int depth, stages;
  SharedLayout shared;
  int tiles;   // forward: of rows; backward: of keys
  int splits;  // blocks that share a unit's keys

  // The workspace. Its rows are folded, and each sequence starts on a multiple of 16.
  Index rows_per_head;
  float* row_pairs;   // [split][Hkv][row] of (top, total) in forward; [Hkv][row] of (lse, delta)
  float* row_sums;    // [split][Hkv][row][depth]: partial out, or d_q in fragment order
  int sum_copies;     // of d_q
  Strided bias_sums;  // f32, as bias
  int bias_sizes[4];  // 1 where it broadcasts

  Strided block_table;  // with it, k and v are [pool,Hkv,page,width]
  Divisor page;
};

// K or V for TMA. An axis that is broadcast has one entry there, and a step of 0.
struct HeadMap {
  TensorMap map;  // [B,Hkv,keys,width]
  int head_step, batch_step;
};

struct HopperAttentionParams : AttentionParams {
  HeadMap k_map, v_map;
};

}  // namespace kernvet::cuda
