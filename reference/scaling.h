#pragma once

#include "reference/matrix.h"
#include "reference/spec/scaling.h"

namespace kernvet::reference {

// code · scale, or just the values if there is no scale.
Matrix dequantize(const TensorView& codes, const Scaling& scaling);

}  // namespace kernvet::reference
