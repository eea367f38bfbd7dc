// Dropout with an unknown RNG. With q = 0 and a one-hot V, `out` shows which weights a call kept,
// so the mask can be read back Dv keys at a time. Forward and backward are then judged against it.
#pragma once

#include "properties/trial/trial.h"

namespace kernvet {

bool has_unknown_mask(const Case& inputs, const BackendInfo& backend);

// Adds `keep` to the trial's result, and fails the trial if the mask is not plausibly random.
void recover_mask(Trial& trial, const std::function<Trial(const Case&)>& call);

}  // namespace kernvet
