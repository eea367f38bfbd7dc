#pragma once

#include "properties/diagnosis/diagnosis.h"

namespace kernvet {

// Mistakes in a norm's statistics, for a case with `x`, `eps` and perhaps `gamma` and `beta`.
// RMSNorm is not `centred`, and its weight is gamma + `gamma_offset`.
std::vector<Mistake> norm_mistakes(const Case& call, bool centred, double gamma_offset);

}  // namespace kernvet
