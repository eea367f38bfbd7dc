// The `inv_freq` of a descriptor: theta's powers, stretched for a longer context as models do it.
#pragma once

#include "properties/op/descriptor.h"

namespace kernvet {

OptionSpecs frequency_fields();

Tensor draw_frequencies(const Descriptor& descriptor, Index pairs);  // f32 [pairs]

}  // namespace kernvet
