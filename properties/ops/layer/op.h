#pragma once

#include "properties/op/case.h"
#include "reference/spec/layer.h"

namespace kernvet {

Op layer_definition();
Examples layer_examples();
LayerArgs layer_args(const Case& call);

}  // namespace kernvet
