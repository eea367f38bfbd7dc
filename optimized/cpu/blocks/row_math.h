// The vector loops of the ops that memory bounds, on f32 rows of any length. Nothing past a row's
// end is touched, and an output may be one of the inputs.
#pragma once

#include "optimized/cpu/blocks/convert.h"

namespace kernvet::cpu {

float dot(const float* a, const float* b, Index n);
void add(const float* a, const float* b, Index n, float* sum);

void rmsnorm_row(const float* x, const float* weight, float rstd, Index n, RowTarget out);
// Adds the row's terms to `d_gamma`.
void rmsnorm_row_gradient(const float* x, const float* weight, const float* d_out, float rstd,
                          Index n, RowTarget d_x, float* d_gamma);

// Of 2π · position · turns[i]. The angle is reduced in float64.
void cos_and_sin(double position, const double* turns, Index n, float* cos, float* sin);
// (a, b) becomes (a·cos - b·sin, a·sin + b·cos), for a row that holds all of a and then all of b.
void rotate_halves(const float* x, const float* cos, const float* sin, Index pairs, float* out);
void rotate_neighbours(const float* x, const float* cos, const float* sin, Index pairs, float* out);

// Run i of `block` elements is multiplied by factors[i].
void multiply_blocks(const float* x, Index n, Index block, const float* factors, float* out);

}  // namespace kernvet::cpu
