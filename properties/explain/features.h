// What a case needs in order to show a fault, worked out by changing its shrunk case one way at a
// time.
#pragma once

#include "properties/explain/finding.h"

namespace kernvet {

struct Feature {
  std::string text;  // such as "causal" or "Sk not a multiple of 32"
  std::string sort;  // the same without its numbers; empty if it only makes a fault stand out
  std::function<bool(const Descriptor&)> is_in;
  // Narrows the limits so that no case has it, and returns whether that leaves any.
  std::function<bool(Limits&)> rule_out;
  bool is_common = false;  // so many cases have it that little would be left to check
};

std::vector<Feature> features_of(const Finding& finding, Worker& worker,
                                 const ShrinkSettings& settings);

}  // namespace kernvet
