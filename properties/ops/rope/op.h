#pragma once

#include "properties/op/definition.h"
#include "reference/spec/rope.h"

namespace kernvet {

OpDefinition rope_definition();
Examples rope_examples();
RopeArgs rope_args(const Case& call);

}  // namespace kernvet
