#include "reference/spec/scaled_matmul.h"

#include "reference/spec/checks.h"

namespace kernvet {
namespace {

void check_operand_scales(const Checks& check, std::string_view name, const TensorView& codes,
                          std::string_view scale_name, const TensorView& scale) {
  if (codes.dtype != DType::e2m1) return check.scaled_if_fp8(name, codes, scale_name, scale);
  check.needs(name, codes, scale_name, scale);
  check.scales_or_zeros(scale_name, scale);
}

void check_global_scale(const Checks& check, std::string_view name, const TensorView& scale) {
  check.scales_or_zeros(name, scale);
  if (scale && scale.elements() != 1)
    check.fail("{} has shape {}, expected one number", name, to_string(scale.shape));
}

}  // namespace

ScaledMatmulProblem validate(const ScaledMatmulArgs& args, Memory memory) {
  const Checks check("scaled_matmul", memory);
  check.finite("alpha", args.options.alpha);
  check.rows("a", args.a, Holds::codes);
  check.rows("b", args.b, Holds::codes);
  check.rank("a", args.a, 2, "[M,K]");
  check.rank("b", args.b, 2, "[N,K]");
  check.positive("b", args.b, 0, "row count N");
  const bool packs_b = args.b.dtype == DType::e2m1;
  const Index m = args.a.shape[0], k = args.a.shape[1] * (args.a.dtype == DType::e2m1 ? 2 : 1),
              n = args.b.shape[0];
  if (packs_b && k % 2 != 0)
    check.fail("a has the odd width {}, but b is e2m1, which packs two codes to a byte", k);
  check.shape("b", args.b, {n, packs_b ? k / 2 : k}, packs_b ? "[N,K/2]" : "[N,K]", Holds::codes);
  check.shape("out", args.out, {m, n}, "[M,N]");
  check_operand_scales(check, "a", args.a, "a_scale", args.a_scale);
  check_operand_scales(check, "b", args.b, "b_scale", args.b_scale);
  check_global_scale(check, "a_global_scale", args.a_global_scale);
  check_global_scale(check, "b_global_scale", args.b_global_scale);
  return {{m, n},
          validate_scaling(check, "a_scale", args.a_scale, "a_block", args.options.a_block, m, k),
          validate_scaling(check, "b_scale", args.b_scale, "b_block", args.options.b_block, n, k),
          k};
}

}  // namespace kernvet
