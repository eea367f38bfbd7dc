#include "properties/core/op.h"
#include "properties/core/ops/attention.h"

namespace kernvet {

const std::vector<const Op*>& all_ops() {
  static const std::vector<const Op*> ops{
      &attention_op(),
  };
  return ops;
}

}  // namespace kernvet
