#pragma once

#include "properties/core/op.h"
#include "reference/spec/attention.h"

namespace kernvet {

const Op& attention_op();
AttentionArgs attention_args(const Case& call);

OptionSpecs attention_fields();
void attention_inputs(const Descriptor& descriptor, Case& call);

}  // namespace kernvet
