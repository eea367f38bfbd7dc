// The useful work in one pass of a case, which speed is measured against.
#pragma once

#include "properties/op/case.h"

namespace kernvet {

struct Cost {
  double flops = 0;  // 0 for an op that memory bounds
  double bytes = 0;  // each tensor that is read or written counts once
};

Cost cost_of(const Case& inputs, bool backward);

}  // namespace kernvet
