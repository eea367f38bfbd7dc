#pragma once

#include "reference/bounds/rounding_model.h"

namespace kernvet::reference {

struct RopeAngles {
  Matrix angle, cos, sin;  // [rows,pairs]
  bool from_tables = false;
  double theta = 0;
};

// The error of with_cos · cos ± with_sin · sin.
Error rotation_error(const RopeAngles& angles, const Matrix& with_cos, const Matrix& with_sin,
                     const Precision& precision);

}  // namespace kernvet::reference
