// How close a result is, beyond pass or fail.
#pragma once

#include <string>
#include <vector>

#include "properties/op/case.h"

namespace kernvet {

// Over an output's finite elements. An ulp is the output type's, at the element's own size or at
// the output's RMS if that is larger: an element that cancels to nearly 0 has no accurate digits.
struct Accuracy {
  std::string output;
  DType dtype = DType::none;
  double largest_ulps = 0;
  double rms = 0;   // of the error, over that of the exact values
  double bias = 0;  // the mean error in ulps, positive away from zero
};

// For each stored output whose exact answer is not all zeros.
std::vector<Accuracy> accuracy_of(const Case& call, const reference::Expectations& expectations);

double relative_rms(const std::vector<double>& got, const std::vector<double>& exact);

}  // namespace kernvet
