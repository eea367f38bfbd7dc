// The decoder layer on the CPU, in f32, f16 or bf16. Stages are kept in the type of `input`.
// Both functions throw InvalidInput or Unsupported before they write anything.
#pragma once

#include <optional>

#include "optimized/cpu/runtime/runtime.h"
#include "reference/spec/layer.h"

namespace kernvet::cpu {

// Carries one forward call's stages to the backward call. It is linear in the token count, with no
// score matrix, and once it has served a size, no call of that size allocates.
struct LayerWorkspace {
  Workspace stages;
  Workspace scratch;
  // What the last forward call left in `stages`.
  std::optional<LayerProblem> problem;
  DType dtype = DType::none;

  Index bytes() const { return stages.bytes() + scratch.bytes(); }
};

// Writes `out`, and each stage that is given.
void layer_forward(const LayerArgs& args, LayerWorkspace& workspace);

// After layer_forward on the same inputs and workspace. Overwrites each gradient that is given.
void layer_backward(const LayerArgs& args, LayerWorkspace& workspace);

}  // namespace kernvet::cpu
