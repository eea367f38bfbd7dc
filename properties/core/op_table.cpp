#include "properties/core/op.h"
#include "properties/core/ops/attention.h"
#include "properties/core/ops/layer.h"
#include "properties/core/ops/linear.h"
#include "properties/core/ops/quantize.h"
#include "properties/core/ops/rmsnorm.h"
#include "properties/core/ops/rope.h"
#include "properties/core/ops/scaled_matmul.h"
#include "properties/core/ops/swiglu.h"

namespace kernvet {

const std::vector<const Op*>& all_ops() {
  static const std::vector<const Op*> ops{
      &attention_op(), &rmsnorm_op(),  &rope_op(),          &swiglu_op(),
      &linear_op(),    &quantize_op(), &scaled_matmul_op(), &layer_op(),
  };
  return ops;
}

}  // namespace kernvet
