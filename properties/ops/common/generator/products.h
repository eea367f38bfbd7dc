// What the generators of matrix products share. `rows` is the name of that size; the others are K
// and N.
#pragma once

#include "properties/draw/generator.h"

namespace kernvet {

void draw_matmul_sizes(Draw& draw, std::string_view rows);
void draw_fp8_operand(Draw& draw, const std::string& name, const std::string& format);
// Draws whether the case has a backward pass, and whether x, weight and d_out are FP8.
void draw_pass_and_fp8(Draw& draw);
Footprint matmul_footprint(const Descriptor& d, const Names& row_sizes, bool backward);
Generator matmul_generator(const std::string& rows);

}  // namespace kernvet
