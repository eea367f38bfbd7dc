#pragma once

#include "properties/search/generator.h"

namespace kernvet {

void draw_attention(Draw& draw);

}  // namespace kernvet
