#include "properties/op/op.h"
#include "properties/ops/attention/op.h"
#include "properties/ops/layer/op.h"
#include "properties/ops/linear/op.h"
#include "properties/ops/quantize/op.h"
#include "properties/ops/rmsnorm/op.h"
#include "properties/ops/rope/op.h"
#include "properties/ops/scaled_matmul/op.h"
#include "properties/ops/swiglu/op.h"

namespace kernvet {

const std::vector<const Op*>& all_ops() {
  static const std::vector<const Op*> ops{
      &attention_op(), &rmsnorm_op(),  &rope_op(),          &swiglu_op(),
      &linear_op(),    &quantize_op(), &scaled_matmul_op(), &layer_op(),
  };
  return ops;
}

const Op& op_named(std::string_view name) {
  Names known;
  for (const Op* op : all_ops()) {
    if (op->name == name) return *op;
    known.push_back(op->name);
  }
  reject_unknown("op", name, known);
}

}  // namespace kernvet
