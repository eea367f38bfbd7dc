// What follows from an op's schema, for an op that does not say otherwise.
#pragma once

#include "properties/op/case.h"

namespace kernvet {

OptionSpecs fields_from(const Schema& schema);
BoundSizes sizes_in(const Descriptor& descriptor);
void generate_from_schema(const Descriptor& descriptor, Case& call);

// Validates the case, and lists the outputs of forward in the type of the first operand.
std::vector<OutputSlot> plan_from_schema(const Case& call);
// Adds the gradient of each input or planned output that has one, if the case is backward.
void add_gradients(const Case& call, std::vector<OutputSlot>& slots);

// Of lse and rstd.
inline DType statistics_type(DType operands) {
  return operands == DType::f64 ? operands : DType::f32;
}

}  // namespace kernvet
