#include "properties/op/cost.h"
#include "properties/op/definition.h"

namespace kernvet {

Cost cost_of(const Case& inputs, bool backward) {
  const Op& op = *inputs.op;
  const Schema& schema = schema_of(op);
  Index bytes = 0;
  for (const std::string_view name : op.inputs) {
    const bool unread = backward ? contains(op.unread_by_backward, name)
                                 : schema.has_role(name, Role::upstream_gradient);
    if (inputs.has(name) && !unread) bytes += inputs[name].elements() * size_of(inputs[name].dtype);
  }
  for (const OutputSlot& slot : op.plan(inputs)) {
    if (!slot.extra && schema.has_role(slot.name, Role::gradient) == backward)
      bytes += slot.shape.elements() * size_of(slot.dtype);
  }
  return {op.flops == nullptr ? 0 : op.flops(inputs, backward), static_cast<double>(bytes)};
}

}  // namespace kernvet
