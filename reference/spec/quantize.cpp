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

void check_fp4(const QuantizeArgs& args) {
  const QuantizeOptions& options = args.options;
  const bool is_fp4 = options.format == DType::e2m1,
             is_nvfp4 = options.scale_rule == ScaleRule::nvfp4;
  if (is_fp4 && args.x.shape[1] % 2 != 0)
    check_quantize.fail("x has the odd width {}, but e2m1 packs two codes to a byte",
                        args.x.shape[1]);
  if (is_fp4 && options.block.columns % 2 != 0)
    check_quantize.fail("option block has the odd width {}, but e2m1 packs two codes to a byte",
                        options.block.columns);
  if (is_nvfp4 && !is_fp4)
    check_quantize.fail("option scale_rule is nvfp4, which needs format e2m1, not {}",
                        name_of(options.format));
  if (is_nvfp4 && args.given_scale)
    check_quantize.fail(
        "given_scale does not go with scale_rule nvfp4; to fix the global scale, give "
        "amax_history");
  check_quantize.holds("global_scale", args.global_scale, Holds::wide_floats);
  if (args.global_scale && !is_nvfp4)
    check_quantize.fail("global_scale is given, but option scale_rule is not nvfp4");
  if (args.global_scale && args.global_scale.elements() != 1)
    check_quantize.fail("global_scale has shape {}, expected one number",
                        to_string(args.global_scale.shape));
}

}  // namespace

Block QuantizeOptions::block_in_use() const {
  if (block.rows != 0 || block.columns != 0 || scale_rule < ScaleRule::mx) return block;
  return {1, scale_rule == ScaleRule::mx ? 32 : 16};
}

QuantizeProblem validate(const QuantizeArgs& args, Memory memory) {
  const QuantizeOptions& options = args.options;
  if (!is_code(options.format))
    check_quantize.fail("option format is {}, expected an FP8 type or e2m1",
                        name_of(options.format));
  check_quantize.rows("x", args.x);
  check_quantize.rank("x", args.x, 2, "[R,C]");
  check_fp4(args);
  const bool is_fp4 = options.format == DType::e2m1;
  const Shape codes = args.x.shape.with(1, args.x.shape[1] / (is_fp4 ? 2 : 1));
  if (!is_fp4 && args.codes.rank() == 2 && 2 * args.codes.shape[1] == codes[1]) {
    check_quantize.fail("codes has shape {}, half as wide as x; for FP4, set option format to e2m1",
                        to_string(args.codes.shape));
  }
  check_quantize.shape("codes", args.codes, codes, is_fp4 ? "[R,C/2]" : "[R,C]", Holds::codes);
  if (args.codes && args.codes.dtype != options.format) {
    check_quantize.fail("codes is {}, but option format is {}", name_of(args.codes.dtype),
                        name_of(options.format));
  }
  Checks("quantize", memory).scales("given_scale", args.given_scale);
  check_quantize.holds("scale", args.scale, Holds::wide_floats);
  check_history(args.amax_history, options.margin, memory);
  const Index rows = args.x.shape[0], columns = args.x.shape[1];
  const Block block = options.block_in_use();
  const Scaling given = validate_scaling(check_quantize, "given_scale", args.given_scale, "block",
                                         block, rows, columns);
  const Scaling own =
      validate_scaling(check_quantize, "scale", args.scale, "block", block, rows, columns);
  return {own.block, block.scale_shape(rows, columns), given.scale, own.scale, codes};
}

}  // namespace kernvet
