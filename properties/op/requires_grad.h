// A caller need not want every gradient, as with a frozen weight, and a kernel that is
// differentiated by autograd may then take another path. The field `requires_grad` says which
// inputs need one: "x" for x alone, "all-x" for all but x, and "none". With any of these, autograd
// is on.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "properties/op/op.h"

namespace kernvet {

inline constexpr std::string_view kNoGradients = "none";

// The field's values that leave some inputs with a gradient and some without.
std::vector<std::string> partial_gradient_choices(const Op& op);

// The gradients that a value of the field leaves out. Throws InvalidInput.
Names gradients_left_out(const Op& op, std::string_view requires_grad);

}  // namespace kernvet
