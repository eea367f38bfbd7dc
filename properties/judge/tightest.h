// The tightest `precision` under which outputs pass, so that a kernel can be held to it.
#pragma once

#include <string>
#include <vector>

#include "properties/op/case.h"
#include "properties/op/sampling.h"

namespace kernvet {

// `passing` lists the precisions that every case so far passes, the tightest first and the declared
// one last. It starts empty. This drops those that one more case fails.
void keep_passing_precisions(const Case& passed, const Sampling& sampling,
                             std::vector<std::string>& passing);

inline std::string describe_tightest(const std::vector<std::string>& passing) {
  return "the tightest precision that passes is " + passing.at(0);
}

}  // namespace kernvet
