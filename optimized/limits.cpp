#include "optimized/limits.h"

#include <cmath>

#include "support/error.h"

namespace kernvet {

void refuse_f64(std::string_view op, std::initializer_list<const TensorView*> views) {
  for (const TensorView* view : views) {
    if (view->dtype == DType::f64)
      throw Unsupported(std::string(op) + ": the kernels take f32, f16 and bf16, not f64");
  }
}

void refuse_f64(const LinearArgs& args) {
  refuse_f64("linear",
             {&args.x, &args.weight, &args.bias, &args.d_out, &args.x_scale, &args.weight_scale,
              &args.d_out_scale, &args.out, &args.d_x, &args.d_weight, &args.d_bias});
}

void refuse_f64(const GroupedMatmulArgs& args) {
  refuse_f64("grouped_matmul",
             {&args.x, &args.weight, &args.d_out, &args.x_scale, &args.weight_scale,
              &args.d_out_scale, &args.out, &args.d_x, &args.d_weight});
}

void refuse_softcap_beyond_f32(std::string_view op, double softcap) {
  if (softcap != 0 && !(softcap > 0x1p-100 && softcap < 0x1p100))
    throw Unsupported(std::string(op) + ": the kernels need softcap within 2^-100 to 2^100");
}

void refuse_f64(const LayerArgs& args) {
  refuse_f64("layer", {&args.input, &args.rope_cos, &args.rope_sin, &args.d_out, &args.out,
                       &args.d_input, &args.ln1_rstd, &args.ln2_rstd});
  for (const auto& each : kLayerWeights) {
    refuse_f64("layer", {&(args.weights.*each.member), &(args.gradients.*each.member)});
  }
  for (const auto& each : kLayerStages) {
    refuse_f64("layer", {&(args.stages.*each.member), &(args.stage_gradients.*each.member)});
  }
}

void refuse_beyond_f32(const AttentionProblem& problem) {
  const AttentionArgs& args = problem.args;
  refuse_f64("attention",
             {&args.q, &args.k, &args.v, &args.bias, &args.alibi_slopes, &args.sinks, &args.q_scale,
              &args.k_scale, &args.v_scale, &args.d_out, &args.out, &args.lse, &args.d_q, &args.d_k,
              &args.d_v, &args.d_bias, &args.d_sinks});
  for (const double value : {problem.scale, args.options.softcap}) {
    if (value != 0 && !(std::abs(value) > 0x1p-100 && std::abs(value) < 0x1p100))
      throw Unsupported("attention: the kernels need scale and softcap within 2^-100 to 2^100");
  }
}

}  // namespace kernvet
