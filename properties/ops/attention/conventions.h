// The conventions that an attention kernel may declare. docs/reference/ops.md lists them.
#pragma once

#include "properties/op/case.h"

namespace kernvet {

// Those that change which outputs are right. It refers to the case.
class AttentionConventions {
 public:
  explicit AttentionConventions(const Case& call);
  void apply(reference::Piece& piece) const;

 private:
  TensorView reached_by_empty_rows(const std::string& output) const;

  const Case& call_;
  // Under empty_nan: bool, in lse's shape; and [B,Hkv], for the heads that have such a row.
  Tensor empty_rows_, kv_heads_;
  Tensor anywhere_;  // one bool
};

// Those that say what the kernel cannot take; see Op::suit_conventions.
std::string_view suit_attention_conventions(Case& call);

}  // namespace kernvet
