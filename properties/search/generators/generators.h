#pragma once

#include "properties/search/draw.h"

namespace kernvet {

// Fills in the sizes, options and strides of a draw that already has its type and data seed.
using Generator = void (*)(Draw&);

Generator generator_of(const Op& op);

void draw_attention(Draw& draw);
void draw_rmsnorm(Draw& draw);
void draw_rope(Draw& draw);
void draw_swiglu(Draw& draw);
void draw_linear(Draw& draw);
void draw_quantize(Draw& draw);
void draw_scaled_matmul(Draw& draw);
void draw_layer(Draw& draw);

// Steps that several generators share.
void draw_rows(Draw& draw, std::string_view width);  // B, T and the named width
void draw_out_layouts(Draw& draw);                   // out and d_out
Integers draw_block(Draw& draw);
void draw_scales(Draw& draw);

}  // namespace kernvet
