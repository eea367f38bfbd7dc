// g = min(gate, limit)
// factor = clamp(up, ±limit) + up_offset
// out = activation(g) · factor
// No gradient flows to an input that is past the limit.
#include "optimized/cuda/kernels/own_run.cuh"
#include "reference/spec/activation.h"

namespace kernvet::cuda::kernels {

struct Activated {
  float value, slope;

  // g · sigmoid(x), where x has the slope `rise` in g. It starts from exp(-|x|), which cannot
  // overflow, and neither the sigmoid nor its complement comes from a subtraction.
  static KERNVET_DEVICE Activated gated(float g, float x, float rise) {
    const float e = exp_approx(-fabsf(x)), high = 1 / (1 + e), low = e * high;
    const float s = x < 0 ? low : high, rest = x < 0 ? high : low;
    return {g * s, multiply_add(g * s * rest, rise, s)};
  }

  template <Activation kKind>
  static KERNVET_DEVICE Activated of(float g, float alpha) {
    if constexpr (kKind == Activation::silu) {
      return gated(g, alpha * g, alpha);
    } else if constexpr (kKind == Activation::gelu) {
      const float below = erfcf(g * -0.70710678F) / 2;
      return {g * below, multiply_add(g, exp_approx(g * g * -0.5F) * 0.39894228F, below)};
    } else if constexpr (kKind == Activation::gelu_tanh) {
      constexpr float kLinear = 1.5957691216F, kCubic = 0.0713548163F;  // of twice tanh's argument
      const float square = fminf(g * g, 1e8F);                          // so that 0 · rise is 0
      return gated(g, g * multiply_add(square, kCubic, kLinear),
                   multiply_add(square, 3 * kCubic, kLinear));
    } else {
      const float positive = g < 0 ? 0 : g;
      return {positive * positive, 2 * positive};
    }
  }
};

template <Activation kKind, bool kBackward>
struct SwiGlu {
  using Params = SwiGluParams;
  static constexpr int kThreads = kRowThreads;

  static KERNVET_DEVICE void run(const Params& p) {
    const OwnRun own(p.gate);
    if (!own.exists) return;
    const Row gate = own.load(p.gate), up = own.load(p.up),
              d_out = kBackward ? own.load(p.d_out) : Row{};
    Row out, d_gate, d_up;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const bool gate_is_past = gate.at[i] > p.limit, up_is_past = fabsf(up.at[i]) > p.limit;
      const Activated g = Activated::of<kKind>(gate_is_past ? p.limit : gate.at[i], p.alpha);
      const float factor = (up_is_past ? copysignf(p.limit, up.at[i]) : up.at[i]) + p.up_offset;
      out.at[i] = g.value * factor;
      d_gate.at[i] = gate_is_past ? 0 : d_out.at[i] * factor * g.slope;
      d_up.at[i] = up_is_past ? 0 : d_out.at[i] * g.value;
    }
    if (!kBackward) return own.store(out, p.out);
    own.store(d_up, p.d_up);
    own.store(d_gate, p.d_gate);
  }
};

// The variant is the Activation.
template <int kVariant>
struct SwiGluForward : SwiGlu<static_cast<Activation>(kVariant), false> {};
template <int kVariant>
struct SwiGluBackward : SwiGlu<static_cast<Activation>(kVariant), true> {};

void add_swiglu(KernelTable& table) {
  constexpr int kActivations = static_cast<int>(Activation::relu2) + 1;
  add_variants<SwiGluForward, kActivations>(table);
  add_variants<SwiGluBackward, kActivations>(table);
}

}  // namespace kernvet::cuda::kernels
