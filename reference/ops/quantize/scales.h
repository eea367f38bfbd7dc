// The scales of quantize, in f32 throughout.
#pragma once

#include "reference/numerics/matrix.h"
#include "reference/ops/quantize.h"

namespace kernvet::reference {

// A multiplier and its product are rounded, in place of one quotient; or the multiplier is itself
// format_max / amax. NVFP4's two levels take twice the steps.
inline double reciprocal_error(const QuantizeOptions& options) {
  return (options.scale_rule == ScaleRule::nvfp4 ? 12 : 4) * 0x1p-24;
}

struct BlockScales {
  Matrix scale;
  // NVFP4 alone. `neighbour` is the E4M3 value that another allowed order of operations rounds to.
  Matrix neighbour;
  float global_scale = 1, global_gain = 1;  // amax / 2688, and 2688 / amax
};

BlockScales scales_of(const QuantizeArgs& args, const QuantizeProblem& problem,
                      const Precision& precision, const ScaleConventions& conventions);

}  // namespace kernvet::reference
