// ptxas makes one FMA of a mul and an add, unless either names its rounding. That changes results:
// a * b - a * b is no longer 0. In its code for sm_80, it does so if every use of the product is an
// add or a sub in the same straight code, directly or through a mov or a neg, with the same .ftz.
#pragma once

#include "emulator/ptx/syntax.h"

namespace kernvet::cuda::ptx {

// Gives each such add or sub the arguments of an fma, and sets its `fusion`.
std::vector<Statement> with_products_fused(std::vector<Statement> statements);

}  // namespace kernvet::cuda::ptx
