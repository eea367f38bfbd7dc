#pragma once

#include "properties/op/case.h"
#include "reference/spec/rope.h"

namespace kernvet {

Op rope_definition();
Examples rope_examples();
RopeArgs rope_args(const Case& call);

}  // namespace kernvet
