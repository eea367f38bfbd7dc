// A feature is something that a case must have to show a fault. Features are found by changing the
// shrunk case in one way at a time, and seeing whether it then passes.
#pragma once

#include "properties/explain/finding.h"

namespace kernvet {

struct Feature {
  std::string text;  // such as "causal" or "Sk not a multiple of 32"
  std::string sort;  // the text without numbers; empty if it does not tell faults apart
  std::function<bool(const Descriptor&)> is_in;
  // Narrows the limits so that no case has it, and returns whether that leaves any.
  std::function<bool(Limits&)> rule_out;
  bool is_common = false;  // so many cases have it that little would be left to check
};

// The last frame of the kernel's traceback, or nothing. It identifies a fault better than the
// message does, which may change with the case's sizes.
std::string last_frame_of(const Trial& failed);

std::vector<Feature> features_of(const Finding& finding, Worker& worker,
                                 const ShrinkSettings& settings);

}  // namespace kernvet
