#include "reference/spec/scaled_matmul.h"

#include "reference/spec/checks.h"

namespace kernvet {

ScaledMatmulProblem validate(const ScaledMatmulArgs& args, Memory memory) {
  const Checks check("scaled_matmul", memory);
  check.finite("alpha", args.options.alpha);
  check.rows("a", args.a, Holds::fp8);
  check.rows("b", args.b, Holds::fp8);
  check.rank("a", args.a, 2, "[M,K]");
  check.rank("b", args.b, 2, "[N,K]");
  check.positive("b", args.b, 0, "row count N");
  const Index m = args.a.shape[0], k = args.a.shape[1], n = args.b.shape[0];
  check.shape("b", args.b, {n, k}, "[N,K]", Holds::fp8);
  check.shape("out", args.out, {m, n}, "[M,N]");
  check.scaled_if_fp8("a", args.a, "a_scale", args.a_scale);
  check.scaled_if_fp8("b", args.b, "b_scale", args.b_scale);
  return {{m, n},
          validate_scaling(check, "a_scale", args.a_scale, "a_block", args.options.a_block, m, k),
          validate_scaling(check, "b_scale", args.b_scale, "b_block", args.options.b_block, n, k)};
}

}  // namespace kernvet
