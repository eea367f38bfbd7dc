// Attention's arguments and their validation. docs/reference/ops.md gives the equations.
#pragma once

#include <cstdint>
#include <optional>

#include "reference/spec/layout.h"
#include "reference/spec/tensor.h"

namespace kernvet {

enum class Align { bottom_right, top_left };

struct AttentionOptions {
  Layout layout = Layout::bhsd;
  std::optional<double> scale;  // 1/sqrt(D) if absent
  bool causal = false;
  Index window_left = -1;  // negative: unlimited
  Index window_right = -1;
  Align align = Align::bottom_right;
  double softcap = 0;  // 0: none
  double dropout_p = 0;
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
};

// Shapes are for bhsd. Only q, k and v are always needed.
struct AttentionArgs {
  TensorView q;  // [B,Hq,Sq,D]
  TensorView k;  // [B,Hkv,Sk,D]
  TensorView v;  // [B,Hkv,Sk,Dv]

  TensorView bias, mask, keep;            // broadcast to [B,Hq,Sq,Sk]; thd: [Hq,Tq,longest Sk]
  TensorView alibi_slopes;                // [Hq] or [B,Hq]
  TensorView sinks;                       // [Hq]
  TensorView seqlens_k;                   // [B]
  TensorView cu_seqlens_q, cu_seqlens_k;  // [B+1], with thd only
  TensorView q_scale, k_scale, v_scale;   // of FP8 operands; broadcast to [B, that tensor's heads]
  TensorView d_out;                       // as out

  TensorView out;       // [B,Hq,Sq,Dv]; backward reads it
  TensorView lse;       // [B,Hq,Sq]; thd: [Hq,Tq]; backward reads it
  TensorView keep_out;  // the dropout mask that was used, in the full shape that bias broadcasts to
  TensorView d_q, d_k, d_v, d_bias, d_sinks;

  AttentionOptions options;

  // [B,pages], with seqlens_k, and forward only. k and v are then pools, [pool,Hkv,page,D] (bshd
  // and thd: [pool,page,Hkv,D]), and key j of sequence b is slot j % page of page block_table[b, j
  // / page].
  TensorView block_table;
};

// Where one sequence lies along the row axes of an AttentionProblem's views.
struct Sequence {
  Index first_query = 0;
  Index queries = 0;
  Index first_key = 0;
  Index keys = 0;       // padding included
  Index used_keys = 0;  // the contract's n
};

// Validated arguments, with their sizes and the views that hide the layout.
struct AttentionProblem {
  const AttentionArgs& args;
  Index batch = 0, query_heads = 0, kv_heads = 0, head_dim = 0, value_dim = 0;
  Index query_rows = 0, key_rows = 0;  // Sq and Sk; thd: Tq and Tk
  Index longest_queries = 0, longest_keys = 0;
  double scale = 0;
  Index page =
      0;  // slots of a page, or 0. With pages, key_rows is all that a row of the table holds.

  bool paged() const { return page > 0; }
  bool packed() const { return args.options.layout == Layout::thd; }
  Index group() const { return query_heads / kv_heads; }
  Sequence sequence(Index b) const;

  Shape out_shape() const;
  Shape lse_shape() const;
  Shape scores_shape() const;

  TensorView by_head(const TensorView& like_q_or_k) const;  // [B,H,rows,width]
  TensorView by_page(const TensorView& like_k) const;       // [pool,Hkv,page,width]
  Index page_of(Index b, Index key) const;
  TensorView by_row(const TensorView& like_lse) const;     // [B,Hq,query_rows]
  TensorView by_score(const TensorView& like_bias) const;  // [B,Hq,query_rows,longest_keys]
};

// Throws InvalidInput. The result refers to `args`.
AttentionProblem validate(const AttentionArgs& args);
AttentionProblem validate(AttentionArgs&&) = delete;
// Reads no tensor, so packed sequences are as long as the caller says, or else as all the rows; and
// the result's sequence() must not be called.
AttentionProblem validate_on_device(const AttentionArgs& args, std::optional<Index> longest_queries,
                                    std::optional<Index> longest_keys);

}  // namespace kernvet
