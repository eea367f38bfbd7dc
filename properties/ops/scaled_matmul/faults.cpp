
#include "properties/ops/common/faults/grid.h"
#include "properties/ops/scaled_matmul/op.h"
#include "reference/numerics/fp4.h"

namespace kernvet::faults {
namespace {

void scaled_matmul(const Case& call, const Variant& variant) {
  const ScaledMatmulArgs args = scaled_matmul_args(call);
  const ScaledMatmulProblem problem = validate(args);
  const bool as_fn = variant.is("fnuz_read_as_fn") && args.a.dtype == DType::e4m3fnuz;
  const Tensor a = reference::unpacked(as_fn ? args.a.retyped(DType::e4m3) : args.a),
               b = reference::unpacked(args.b);
  for (Index i = 0;
       variant.is("fp4_halves_swapped") && args.b.dtype == DType::e2m1 && i < b.elements(); i += 2)
    std::swap(b.as<std::byte>()[i], b.as<std::byte>()[i + 1]);
  Floats out = product(dequantized(a, problem.a, variant),
                       dequantized(b, problem.b, variant).transposed(), variant);
  auto alpha = static_cast<float>(args.options.alpha);
  for (const TensorView& global :
       {args.a_global_scale,
        variant.is("b_global_scale_ignored") ? TensorView() : args.b_global_scale}) {
    if (global) alpha *= variant.is("global_scales_divide") ? 1 / read(global)[0] : read(global)[0];
  }
  for (float& value : out) value *= alpha;
  write(args.out, out);
}

}  // namespace

SmallKernel scaled_matmul_small_kernel() {
  return {scaled_matmul,
          {{"Accumulation", "scaled_matmul.summed_in_bf16", "16-bit accumulator"},
           {"FP8 casts", "scaled_matmul.fnuz_read_as_fn", "FNUZ read as OCP"},
           {"FP8 scales", "scaled_matmul.inverse_scales", "inverse scale"},
           {"FP8 scales", "scaled_matmul.partial_block_scale_skipped"},
           {"FP4", "scaled_matmul.fp4_halves_swapped", "FP4 halves swapped"},
           {"FP4", "scaled_matmul.b_global_scale_ignored", "b_global_scale ignored"},
           {"FP4", "scaled_matmul.global_scales_divide", "inverse global scale"}}};
}

}  // namespace kernvet::faults
