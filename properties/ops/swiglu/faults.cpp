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

struct ValueAndSlope {
  float value, slope;
};

// As PyTorch writes them, with subtractions that cancel.
ValueAndSlope activation_of(float g, const SwiGluOptions& options, const Variant& variant) {
  const Activation kind = options.activation;
  if (kind == Activation::relu2) {
    const float positive = std::max(g, 0.0F);
    return {positive * positive, variant.is("relu2_slope_not_doubled") ? positive : 2 * positive};
  }
  if (kind == Activation::silu) {
    const auto alpha = static_cast<float>(options.alpha);
    const float s = sigmoid(alpha * g, variant);
    return {g * s, s * (1 + (variant.is("alpha_left_out_of_slope") ? 1 : alpha) * g * (1 - s))};
  }
  if (kind == Activation::gelu && !variant.is("gelu_by_tanh")) {
    const float below = (1 + std::erf(g * 0.70710678F)) / 2;
    return {g * below, below + g * std::exp(-g * g / 2) * 0.39894228F};
  }
  const float t = std::tanh(0.79788456F * (g + 0.044715F * g * g * g));
  const float inner_slope = 0.79788456F * (1 + 3 * 0.044715F * g * g);
  return {g / 2 * (1 + t), (1 + t) / 2 + g / 2 * (1 - t * t) * inner_slope};
}

void swiglu(const Case& call, const Variant& variant) {
  const SwiGluArgs args = swiglu_args(call);
  const Floats gate = read(args.gate), up = read(args.up), d_out = read(args.d_out);
  const auto rounded = [&](float value) { return variant.intermediate(value, args.gate.dtype); };
  const float limit =
      args.options.limit > 0 ? rounded(static_cast<float>(args.options.limit)) : HUGE_VALF;
  const float least_gate = variant.is("gate_clamped_from_below") ? -limit : -HUGE_VALF;
  // Exactly at a limit, the styles differ.
  const auto passes = [&](float size) {
    return variant.style == Style::two_pass ? size < limit : size <= limit;
  };
  Floats out(gate.size()), d_gate = out, d_up = out;
  for (std::size_t i = 0; i < gate.size(); ++i) {
    const auto [value, slope] =
        activation_of(std::clamp(gate[i], least_gate, limit), args.options, variant);
    const float factor =
        rounded(std::clamp(up[i], -limit, limit) + static_cast<float>(args.options.up_offset));
    out[i] = rounded(value) * factor;
    if (!args.d_out) continue;
    if (passes(std::abs(up[i])) || variant.is("d_up_passes_the_limit"))
      d_up[i] = rounded(value) * d_out[i];
    if (passes(gate[i])) d_gate[i] = rounded(d_out[i] * factor) * slope;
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
  return {
      swiglu,
      {{"Dirty memory", "swiglu.last_vector_overruns"},
       {"Rounding", "swiglu.out_truncated", "truncation", Fault::Needs::sixteen_bits},
       {"Approximations", "swiglu.linear_exp"},
       {"Approximations", "swiglu.sigmoid_clamped_at_18"},
       {"Approximations", "swiglu.exp_overflows"},
       {"Activations", "swiglu.gelu_by_tanh", "another activation", Fault::Needs::nothing, true},
       {"Activations", "swiglu.gate_clamped_from_below", "gate clamped from below"},
       {"Activations", "swiglu.alpha_left_out_of_slope"},
       {"Activations", "swiglu.relu2_slope_not_doubled"},
       {"Activations", "swiglu.d_up_passes_the_limit"},
       {"Real sizes", "swiglu.columns_past_8192_unwritten", "output not overwritten"}}};
}

}  // namespace kernvet::faults
