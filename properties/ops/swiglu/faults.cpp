#include <algorithm>
#include <cmath>

#include "properties/faults/small_kernels.h"
#include "properties/ops/swiglu/op.h"

namespace kernvet::faults {
namespace {

float sigmoid(float x, const Variant& variant) {
  if (variant.is("exp_overflows")) return std::exp(x) / (1 + std::exp(x));
  if (variant.is("sigmoid_clamped_at_18")) x = std::clamp(x, -18.0F, 18.0F);
  if (variant.is("linear_exp") && std::abs(x) < 80) {  // Schraudolph's, up to 6% off
    const float power = -x * 1.442695F, whole = std::floor(power);
    return 1 / (1 + std::ldexp(1 + power - whole, static_cast<int>(whole)));
  }
  return 1 / (1 + (variant.style == Style::tensor_core ? std::exp2(-x * 1.442695F) : std::exp(-x)));
}

void swiglu(const Case& call, const Variant& variant) {
  const SwiGluArgs args = swiglu_args(call);
  const Floats gate = read(args.gate), up = read(args.up), d_out = read(args.d_out);
  Floats out(gate.size()), d_gate = out, d_up = out;
  for (std::size_t i = 0; i < gate.size(); ++i) {
    const float s = sigmoid(gate[i], variant),
                silu = variant.intermediate(gate[i] * s, args.gate.dtype);
    out[i] = silu * up[i];
    if (!args.d_out) continue;
    d_up[i] = silu * d_out[i];
    d_gate[i] =
        variant.intermediate(d_out[i] * up[i], args.gate.dtype) * (s * (1 + gate[i] * (1 - s)));
  }
  if (variant.is("columns_past_8192_unwritten") && args.out.shape[-1] > 8192) {
    const Tensor whole = Tensor::zeros(args.out.dtype, args.out.shape);
    write(whole, out);
    return copy_elements(whole.slice(-1, 0, 8192), args.out.slice(-1, 0, 8192));
  }
  write(args.out, out, variant.is("out_truncated"));
  write(args.d_gate, d_gate);
  write(args.d_up, d_up);
  const Index width = args.out.shape[-1];
  if (variant.is("last_vector_overruns") && !out.empty()) {
    const TensorView last_row{args.out.address(args.out.shape.position_of(std::ssize(out) - width)),
                              args.out.dtype,
                              {width},
                              {args.out.strides[-1]}};
    write(last_row.slice(0, width, -width & 7), Floats(8));
  }
}

}  // namespace

SmallKernel swiglu_small_kernel() {
  return {swiglu,
          {{"Dirty memory", "swiglu.last_vector_overruns"},
           {"Rounding", "swiglu.out_truncated", "truncation", Fault::Needs::sixteen_bits},
           {"Approximations", "swiglu.linear_exp"},
           {"Approximations", "swiglu.sigmoid_clamped_at_18"},
           {"Approximations", "swiglu.exp_overflows"},
           {"Real sizes", "swiglu.columns_past_8192_unwritten", "output not overwritten"}}};
}

}  // namespace kernvet::faults
