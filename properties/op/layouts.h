// The ways in which a descriptor can lay a tensor out in memory.
#pragma once

#include "reference/spec/tensor.h"
#include "support/names.h"

namespace kernvet {

// A layout is any of these, joined by '+':
//   permuted    the outer axes in reverse order
//   swapped     the two axes before the last change places, as between bhsd and bshd
//   transposed  the last axis is not the innermost
//   padded      a gap after each run along every axis
//   sliced      the middle third of wider rows, as K is of a fused QKV
//   spaced      a last stride of 2
//   unaligned   the base is one element past an aligned address
//   broadcastN  axis N (0 to 3) has stride 0; inputs only
//   farN        axis N's offsets cross 2^31 and 2^32 elements, over untouched memory
void check_layout(std::string_view tensor, std::string_view layout, bool is_output);

// Makes a dense tensor's values fit a layout with strides of 0.
void repeat_along_broadcast_axes(Tensor& tensor, std::string_view layout);

// Whether a layout's words hold `prefix` for this axis, as "far1" does.
bool marks_axis(const Names& words, std::string_view prefix, int axis);

}  // namespace kernvet
