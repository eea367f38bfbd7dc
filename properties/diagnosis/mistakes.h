// The mistakes that any op can make, from its schema alone.
#pragma once

#include "properties/diagnosis/diagnosis.h"

namespace kernvet {

inline constexpr const char* kOtherLayout = "the other layout";

std::vector<Mistake> inverted_scales(const Case& call);
std::vector<Mistake> other_layouts(const Case& call);
std::vector<Mistake> omissions(const Case& call);  // each option and optional input in turn
// Of the sums that the op lists the terms of. They predict only the elements at `positions`.
std::vector<Mistake> dropped_tails(const Case& call, const std::string& output,
                                   const std::vector<Shape>& positions);

// bshd for bhsd and the reverse; empty if the options have neither.
std::string other_layout_of(const Options& options);

}  // namespace kernvet
