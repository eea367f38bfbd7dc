// Input tensors that several ops share.
#pragma once

#include "properties/op/fields.h"
#include "properties/op/values.h"

namespace kernvet {

Shape rows_shape(const Descriptor& descriptor, Index width);  // [B,T,width] or [T,width]

void add_d_out(const Descriptor& descriptor, const Shape& shape, Case& call);  // if backward

// `prefix`cos and `prefix`sin: random points on the unit circle, which need no libm.
void add_rope_tables(const Descriptor& descriptor, DType dtype, const Shape& shape,
                     const std::string& prefix, Case& call);

// With FP8 operands, the descriptor's `dtype` is that of the outputs.
void set_out_dtype(const Descriptor& descriptor, Case& call);

}  // namespace kernvet
