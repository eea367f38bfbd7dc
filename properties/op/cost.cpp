#include "properties/op/cost.h"
#include "properties/op/case.h"

namespace kernvet {

Cost cost_of(const Case& inputs, bool backward) {
  const Op& op = *inputs.op;
  const Schema& schema = op.schema;
  Index bytes = 0;
  for (const std::string_view name : schema.inputs()) {
    const bool unread =
        backward ? !schema.at(name).backward_reads : schema.has_role(name, Role::upstream_gradient);
    if (inputs.has(name) && !unread) bytes += inputs[name].elements() * size_of(inputs[name].dtype);
  }
  for (const OutputSlot& slot : op.plan(inputs)) {
    if (!slot.extra && schema.has_role(slot.name, Role::gradient) == backward)
      bytes += slot.shape.elements() * size_of(slot.dtype);
  }
  return {op.flops ? op.flops(inputs, backward) : 0, static_cast<double>(bytes)};
}

}  // namespace kernvet
