#pragma once

#include "properties/op/case.h"
#include "reference/spec/quantize.h"

namespace kernvet {

Op quantize_definition();
Examples quantize_examples();
void quantize_inputs(const Descriptor& descriptor, Case& call);
std::vector<Mistake> quantize_mistakes(const Case& given);
QuantizeArgs quantize_args(const Case& call);

}  // namespace kernvet
