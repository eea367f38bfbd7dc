#include "reference/spec/quantize.h"

#include <cmath>
#include <limits>

#include "reference/spec/checks.h"

namespace kernvet {
namespace {

const Checks check_quantize("quantize");

void check_history(const TensorView& history, Index margin, Memory memory) {
  if (margin < -126 || margin > 126)
    check_quantize.fail("option margin is {}, expected -126 to 126", margin);
  if (!history) return;
  check_quantize.holds("amax_history", history, Holds::wide_floats);
  if (history.elements() == 0) check_quantize.fail("amax_history is empty");
  if (memory == Memory::device) return;
  for (Index i = 0, count = history.elements(); i < count; ++i) {
    const Shape position = history.shape.position_of(i);
    const double amax = read_real(history, position);
    if (amax < 0)
      check_quantize.fail("amax_history{} is {}, but an amax is never negative",
                          to_string(position), amax);
    if (std::isfinite(amax) &&
        std::ldexp(amax, static_cast<int>(margin)) > std::numeric_limits<float>::max()) {
      check_quantize.fail("amax_history{} is {}, which overflows f32 with a margin of {}",
                          to_string(position), amax, margin);
    }
  }
}

}  // namespace

QuantizeProblem validate(const QuantizeArgs& args, Memory memory) {
  const QuantizeOptions& options = args.options;
  if (!is_fp8(options.format))
    check_quantize.fail("option format is {}, expected an FP8 type", name_of(options.format));
  check_quantize.rows("x", args.x);
  check_quantize.rank("x", args.x, 2, "[R,C]");
  check_quantize.shape("codes", args.codes, args.x.shape, "[R,C]", Holds::fp8);
  if (args.codes && args.codes.dtype != options.format) {
    check_quantize.fail("codes is {}, but option format is {}", name_of(args.codes.dtype),
                        name_of(options.format));
  }
  Checks("quantize", memory).scales("given_scale", args.given_scale);
  check_quantize.holds("scale", args.scale, Holds::wide_floats);
  check_history(args.amax_history, options.margin, memory);
  const Index rows = args.x.shape[0], columns = args.x.shape[1];
  const Scaling given = validate_scaling(check_quantize, "given_scale", args.given_scale, "block",
                                         options.block, rows, columns);
  const Scaling own =
      validate_scaling(check_quantize, "scale", args.scale, "block", options.block, rows, columns);
  return {own.block, options.block.scale_shape(rows, columns), given.scale, own.scale};
}

}  // namespace kernvet
