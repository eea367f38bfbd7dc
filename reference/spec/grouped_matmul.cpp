#include "reference/spec/grouped_matmul.h"

#include "reference/spec/checks.h"

namespace kernvet {
namespace {

void check_group_offsets(const Checks& check, const GroupedMatmulArgs& args) {
  const Index groups = args.weight.shape[0], rows = args.x.shape[0];
  if (group_start(args, 0) != 0) check.fail("offsets[0] is {}, expected 0", group_start(args, 0));
  for (Index g = 1; g <= groups; ++g) {
    if (group_start(args, g) < group_start(args, g - 1)) {
      check.fail("offsets[{}] is {}, below the {} before it", g, group_start(args, g),
                 group_start(args, g - 1));
    }
  }
  if (group_start(args, groups) != rows)
    check.fail("offsets[{}] is {}, expected T, the {} rows of x", groups, group_start(args, groups),
               rows);
}

}  // namespace

Index group_start(const GroupedMatmulArgs& args, Index group) {
  return read_integer(args.offsets, group * args.offsets.strides[0]);
}

GroupedMatmulProblem validate(const GroupedMatmulArgs& args, Memory memory) {
  const Checks check("grouped_matmul", memory);
  check.rows("x", args.x, Holds::floats_or_fp8);
  check.rank("x", args.x, 2, "[T,K]");
  check.rows("weight", args.weight, Holds::floats_or_fp8);
  check.rank("weight", args.weight, 3, "[G,N,K]");
  check.positive("weight", args.weight, 0, "group count G");
  check.positive("weight", args.weight, 1, "row count N");
  const Index rows = args.x.shape[0], k = args.x.shape[1], groups = args.weight.shape[0],
              n = args.weight.shape[1];
  const Shape out_shape{rows, n};
  check.shape("weight", args.weight, {groups, n, k}, "[G,N,K]", Holds::floats_or_fp8);
  check.present("offsets", args.offsets);
  check.shape("offsets", args.offsets, {groups + 1}, "[G+1]", Holds::integers);
  check.shape("d_out", args.d_out, out_shape, "[T,N]", Holds::floats_or_fp8);
  check.shape("out", args.out, out_shape, "[T,N]");
  check.gradient("d_x", args.d_x, args.x, args.d_out);
  check.gradient("d_weight", args.d_weight, args.weight, args.d_out);
  check.scaled_if_fp8("x", args.x, "x_scale", args.x_scale);
  check.scaled_if_fp8("weight", args.weight, "weight_scale", args.weight_scale);
  check.scaled_if_fp8("d_out", args.d_out, "d_out_scale", args.d_out_scale);
  if (memory == Memory::host) check_group_offsets(check, args);

  TensorView scales = args.weight_scale;
  if (scales && (scales.rank() == 0 || scales.rank() > 3 || scales.shape[0] != groups)) {
    check.fail("weight_scale has shape {}, expected a leading axis for the {} groups",
               to_string(scales.shape), groups);
  }
  while (scales && scales.rank() < 3) scales = scales.with_axis(scales.rank());
  const LinearOptions& blocks = args.options;
  return {out_shape,
          validate_scaling(check, "x_scale", args.x_scale, "x_block", blocks.x_block, rows, k),
          validate_scaling(check, "d_out_scale", args.d_out_scale, "d_out_block",
                           blocks.d_out_block, rows, n),
          scales,
          validate_scaling(check, "each group's weight_scale", scales.at(0, 0), "weight_block",
                           blocks.weight_block, n, k)
              .block};
}

}  // namespace kernvet
