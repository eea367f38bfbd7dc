#pragma once

#include "properties/op/definition.h"
#include "reference/spec/layer.h"

namespace kernvet {

OpDefinition layer_definition();
Examples layer_examples();
LayerArgs layer_args(const Case& call);

}  // namespace kernvet
