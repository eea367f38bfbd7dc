#pragma once

#include "properties/draw/generator.h"

namespace kernvet {

void draw_attention(Draw& draw);

}  // namespace kernvet
