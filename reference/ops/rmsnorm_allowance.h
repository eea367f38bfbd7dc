#pragma once

#include "reference/bounds/rounding_model.h"
#include "reference/spec/rmsnorm.h"

namespace kernvet::reference {

// The quantities of rmsnorm.cpp's equations, for [rows,E].
struct RmsNormSteps {
  RmsNormOptions options;
  Matrix x;
  Column mean_square, rstd, relative_rstd_error;
  Matrix normed, weight, out;
  Matrix d_out, d_normed;
  Column projection;  // mean(d_normed · normed)
  Matrix d_x;
  Matrix d_gamma;  // [1,E]
};

Column relative_rstd_error(const RmsNormSteps& s, const Precision& precision);
Error out_error(const RmsNormSteps& s, const Precision& precision);
Error d_x_error(const RmsNormSteps& s, const Precision& precision);
Error d_gamma_error(const RmsNormSteps& s, const Precision& precision);

}  // namespace kernvet::reference
