// Finds the cause of a failure. A witness is a further failing case. A cause is named only if it
// explains several witnesses, and no witness rules it out. All of these throw OutOfTime.
#pragma once

#include "properties/diagnosis/examination.h"
#include "properties/explain/explain.h"

namespace kernvet {

// Calls the kernel again with one thing changed that should make no difference: the calls before
// it, the strides, what the outputs start as, or the layout.
std::optional<Cause> cause_by_experiment(const Finding& finding, Worker& worker,
                                         const OtherCases& others, const ShrinkSettings& settings);

// Tries the known mistakes on the shrunk case, on cases near it and on random ones. The smallest
// case alone often fits several. `plainer` is the shrunk case without NaN or overflow, and is used
// in its place if it is given. The finding's diagnosis gets the cause, or else the suspects.
void add_cause_by_witnesses(Finding& finding, const std::optional<Trial>& plainer, Worker& worker,
                            const OtherCases& others, const ShrinkSettings& settings);

// The presets and conventions under which the shrunk case passes. A small case may pass under a
// wider allowance by luck, so of the presets, those that mend the most other failures are kept.
std::vector<Remedy> remedies_by_witnesses(const Finding& finding, const Examination& shrunk,
                                          Worker& worker, const OtherCases& others,
                                          const ShrinkSettings& settings);

}  // namespace kernvet
