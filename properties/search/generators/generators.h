#pragma once

#include "properties/search/draw.h"

namespace kernvet {

// Fills in the sizes, options and strides of a draw that already has its type and data seed.
using Generator = void (*)(Draw&);

Generator generator_of(const Op& op);

void draw_attention(Draw& draw);

}  // namespace kernvet
