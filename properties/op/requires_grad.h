// A kernel that autograd differentiates may choose its path by which inputs require a gradient. The
// field `requires_grad` lists those, as "x+bias", or is "none".
//
//   in a backward case          the other inputs are frozen
//   forward only, with a list   autograd is off, as when a model with parameters does inference
//   forward only, with "none"   autograd is on
#pragma once

#include <string_view>

#include "properties/op/descriptor.h"

namespace kernvet {

inline constexpr std::string_view kNoGradients = "none";

// The inputs of this case that have a gradient.
Names differentiated_inputs(const Descriptor& descriptor);

// The gradients that the field leaves out. Throws InvalidInput.
Names gradients_left_out(const Descriptor& descriptor);

}  // namespace kernvet
