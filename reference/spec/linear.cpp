#include "reference/spec/linear.h"

#include "reference/spec/checks.h"

namespace kernvet {

LinearProblem validate(const LinearArgs& args, Memory memory) {
  const Checks check("linear", memory);
  check.rows("x", args.x, Holds::floats_or_fp8);
  check.rows("weight", args.weight, Holds::floats_or_fp8);
  check.rank("weight", args.weight, 2, "[N,K]");
  check.positive("weight", args.weight, 0, "row count N");
  const Index m = args.x.shape.without(-1).elements(), k = args.x.shape[-1],
              n = args.weight.shape[0];
  const Shape out_shape = args.x.shape.with(-1, n);
  check.shape("weight", args.weight, {n, k}, "[N,K]", Holds::floats_or_fp8);
  check.shape("bias", args.bias, {n}, "[N]");
  check.shape("d_out", args.d_out, out_shape, "[...,N]", Holds::floats_or_fp8);
  check.shape("out", args.out, out_shape, "[...,N]");
  check.gradient("d_x", args.d_x, args.x, args.d_out);
  check.gradient("d_weight", args.d_weight, args.weight, args.d_out);
  check.gradient("d_bias", args.d_bias, args.bias, args.d_out);
  check.scaled_if_fp8("x", args.x, "x_scale", args.x_scale);
  check.scaled_if_fp8("weight", args.weight, "weight_scale", args.weight_scale);
  check.scaled_if_fp8("d_out", args.d_out, "d_out_scale", args.d_out_scale);
  const LinearOptions& blocks = args.options;
  return {out_shape,
          validate_scaling(check, "x_scale", args.x_scale, "x_block", blocks.x_block, m, k),
          validate_scaling(check, "weight_scale", args.weight_scale, "weight_block",
                           blocks.weight_block, n, k),
          validate_scaling(check, "d_out_scale", args.d_out_scale, "d_out_block",
                           blocks.d_out_block, m, n)};
}

}  // namespace kernvet
