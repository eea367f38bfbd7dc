#pragma once

#include "reference/bounds/expected.h"
#include "reference/bounds/precision.h"
#include "reference/spec/layer.h"

namespace kernvet::reference {

// Returns every stage and `out`, and every gradient if `d_out` is given. A stage that `args` holds
// is read: the stages after it start from it, so that only the one at fault is wrong.
Expectations layer(const LayerArgs& args, const Precision& precision = float64_precision());

// The same values without the reruns, so each allowance covers only its own stage's roundings.
Expectations layer_values(const LayerArgs& args);

}  // namespace kernvet::reference
