#pragma once

#include "properties/op/op.h"
#include "reference/spec/layer.h"

namespace kernvet {

const Op& layer_op();
LayerArgs layer_args(const Case& call);

}  // namespace kernvet
