// What the bits of each floating-point type mean, from the formats' definitions.
#pragma once

#include <cstdint>
#include <vector>

#include "reference/spec/tensor.h"

namespace kernvet::reference {

double unit_roundoff(DType dtype);  // the largest relative error of rounding to nearest
double smallest_step(DType dtype);  // the smallest positive value
double largest_value(DType dtype);
double spacing_at(DType dtype, double value);  // one ulp

// For f16, bf16 and FP8. Rounds once, to nearest even. Overflow gives the largest value if
// `saturate`, else Inf where the format has one, else NaN.
std::uint32_t encode(DType dtype, double value, bool saturate = false);
double decode(DType dtype, std::uint32_t bits);

// For any floating-point type.
double round_to(DType dtype, double value);
double truncate_to(DType dtype, double value);

// Elements of any type, as float64. Writing rounds to nearest even.
double read_element(DType dtype, const std::byte* address);
void write_element(DType dtype, std::byte* address, double value);

// Elements chosen[i] · stride from `first`.
void read_chosen(DType dtype, const std::byte* first, Index stride,
                 const std::vector<Index>& chosen, double* values);

// Whole tensors, in row-major order.
std::vector<double> read_all(const TensorView& view);
void write_all(const TensorView& view, const double* values);
Tensor converted(const TensorView& view, DType dtype);

}  // namespace kernvet::reference
