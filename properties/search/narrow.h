#pragma once

#include "properties/core/backend.h"
#include "properties/core/model.h"
#include "properties/search/draw.h"

namespace kernvet {

// The user's limits, narrowed to what a backend declares. The user's own pins stand.
Limits narrowed(Limits limits, const Op& op, const BackendInfo& backend);
// The same for a model's sizes.
Limits sized_as(const Model& model, const Op& op, Limits limits);

}  // namespace kernvet
