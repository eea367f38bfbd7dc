// FP8 operands for descriptors: codes, and the scales that come with them.
#pragma once

#include "properties/ops/common/common_inputs.h"
#include "reference/spec/scaling.h"

namespace kernvet {

// The field `scales`: `fit` suits the values; `spread` also sets the scales many powers of two
// apart; with `small` the codes saturate, and with `large` they are subnormal.
OptionSpec scales_field();

// What values of about 1 are multiplied by to give codes.
double code_gain(const Descriptor& descriptor, DType format);

// Adds `name` and its `_scale`, by the options `name`_format and `name`_block. If it
// `is_stacked`, each matrix along the first axis has scales of its own.
void add_fp8_matrix(const Descriptor& descriptor, const std::string& name, const Shape& shape,
                    Case& call, bool is_stacked = false);

}  // namespace kernvet
