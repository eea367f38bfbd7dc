// A sample cannot show a fault in a few elements of a large case. So each op whose cost is linear
// in its elements has one real size of which every element is judged.
#pragma once

#include "properties/draw/draw.h"

namespace kernvet {

// A recipe that has this word asks for that case.
inline constexpr std::string_view kJudgedWhole = "sample=false";

// Gives the case over 4 million elements, by lengthening the axes that are not pinned, and has all
// of them judged. A case that pins have made far larger keeps its sample.
void make_whole_case(Draw& draw);

}  // namespace kernvet
