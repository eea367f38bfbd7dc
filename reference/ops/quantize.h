#pragma once

#include "reference/bounds/expected.h"
#include "reference/bounds/piece.h"
#include "reference/bounds/precision.h"
#include "reference/numerics/fp4.h"
#include "reference/spec/quantize.h"

namespace kernvet::reference {

// Returns `scale`, and the values that `codes` stand for; for e2m1, their bytes. With nvfp4, also
// `global_scale`. All are to be matched bit for bit.
Expectations quantize(const QuantizeArgs& args, const Precision& precision = float64_precision());

// Where a kernel differs from the contract on purpose. docs/reference/ops.md describes each.
struct ScaleConventions {
  float amax_floor = 0;              // a smaller amax is raised to this
  float zero_scale = 1;              // of an all-zero block
  bool declares_zero_scale = false;  // mx and nvfp4 have their own otherwise
  float scale_floor = 0;
  enum class Exponent : std::uint8_t { down, of_rounded_amax, up } mx_exponent = Exponent::down;
  Ties fp4_ties = Ties::to_even;
  bool inverse_global_scale = false;
};

// The same, for any rows and columns.
std::vector<Sheet> quantize_sheets(const QuantizeArgs& args, const Precision& precision,
                                   const ScaleConventions& conventions = {});

}  // namespace kernvet::reference
