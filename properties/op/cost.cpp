#include "properties/op/cost.h"

namespace kernvet {

Cost cost_of(const Case& inputs, bool backward) {
  const Op& op = *inputs.op;
  Index bytes = 0;
  for (const std::string_view name : op.inputs) {
    const bool unread = backward ? contains(op.unread_by_backward, name) : name == "d_out";
    if (inputs.has(name) && !unread) bytes += inputs[name].elements() * size_of(inputs[name].dtype);
  }
  for (const OutputSlot& slot : op.plan(inputs)) {
    if (!slot.extra && slot.name.starts_with("d_") == backward)
      bytes += slot.shape.elements() * size_of(slot.dtype);
  }
  return {op.flops == nullptr ? 0 : op.flops(inputs, backward), static_cast<double>(bytes)};
}

}  // namespace kernvet
