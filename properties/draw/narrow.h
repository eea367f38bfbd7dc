#pragma once

#include "properties/draw/draw.h"
#include "properties/registry/model.h"
#include "properties/worker/backend.h"

namespace kernvet {

// The user's limits, narrowed to what a backend declares. Throws InvalidInput if they contradict.
Limits narrowed(Limits limits, const Op& op, const BackendInfo& backend);
// The user's limits, with the sizes of a model pinned.
Limits sized_as(const Model& model, const Op& op, Limits limits);

}  // namespace kernvet
