// The decoder layer on CUDA, with no copy to the host. Stages are kept, in the type of `input`, at
// the start of the workspace.
#pragma once

#include "optimized/cuda/runtime/device.h"
#include "reference/spec/layer.h"

namespace kernvet::cuda {

// Writes `out`, and each stage that is given.
void layer_forward(const LayerArgs& args, Queue queue);

// After layer_forward on the same inputs, with its workspace untouched since. Overwrites each
// gradient that is given.
void layer_backward(const LayerArgs& args, Queue queue, bool deterministic = false);

}  // namespace kernvet::cuda
