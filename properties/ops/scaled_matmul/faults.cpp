
#include "properties/ops/common/faults_grid.h"
#include "properties/ops/scaled_matmul/op.h"

namespace kernvet::faults {
namespace {

void scaled_matmul(const Case& call, const Variant& variant) {
  const ScaledMatmulArgs args = scaled_matmul_args(call);
  const ScaledMatmulProblem problem = validate(args);
  const bool as_fn = variant.is("fnuz_read_as_fn") && args.a.dtype == DType::e4m3fnuz;
  Floats out =
      product(dequantized(as_fn ? args.a.retyped(DType::e4m3) : args.a, problem.a, variant),
              dequantized(args.b, problem.b, variant).transposed(), variant);
  for (float& value : out) value *= static_cast<float>(args.options.alpha);
  write(args.out, out);
}

}  // namespace

SmallKernel scaled_matmul_small_kernel() {
  return {scaled_matmul,
          {{"Accumulation", "scaled_matmul.summed_in_bf16", "16-bit accumulator"},
           {"FP8 casts", "scaled_matmul.fnuz_read_as_fn", "FNUZ read as OCP"},
           {"FP8 scales", "scaled_matmul.inverse_scales", "inverse scale"},
           {"FP8 scales", "scaled_matmul.partial_block_scale_skipped"}}};
}

}  // namespace kernvet::faults
