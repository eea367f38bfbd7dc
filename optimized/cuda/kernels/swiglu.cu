// g = min(gate, limit)
// factor = clamp(up, ±limit) + up_offset
// out = activation(g) · factor
// No gradient flows to an input that is past the limit.
#include "optimized/cuda/kernels/dense_rows.cuh"
#include "optimized/cuda/kernels/own_run.cuh"
#include "reference/spec/activation.h"

namespace kernvet::cuda::kernels {

struct Activated {
  float value, slope;

  // g · sigmoid(x), where x = g · factor has the slope `rise` in g. For the slope it starts from
  // exp(-|x|), so that neither the sigmoid nor its complement comes from a subtraction.
  template <bool kWithSlope>
  static KERNVET_DEVICE Activated gated(float g, float factor, float rise) {
    const float exponent = g * (factor * -kLog2E);
    if constexpr (!kWithSlope) return {g * reciprocal_approx(1 + exp2_approx(exponent))};
    const float e = exp2_approx(-fabsf(exponent)), high = reciprocal_approx(1 + e), low = e * high;
    const float s = exponent > 0 ? low : high;
    return {g * s, multiply_add(g * (low * high), rise, s)};
  }

  template <Activation kKind, bool kWithSlope>
  static KERNVET_DEVICE Activated of(float g, float alpha) {
    if constexpr (kKind == Activation::silu) {
      return gated<kWithSlope>(g, alpha, alpha);
    } else if constexpr (kKind == Activation::gelu) {
      const float below = erfcf(g * -0.70710678F) / 2;
      return {g * below, multiply_add(g, exp_approx(g * g * -0.5F) * 0.39894228F, below)};
    } else if constexpr (kKind == Activation::gelu_tanh) {
      constexpr float kLinear = 1.5957691216F, kCubic = 0.0713548163F;  // of twice tanh's argument
      const float square = fminf(g * g, 1e8F);                          // so that 0 · rise is 0
      return gated<kWithSlope>(g, multiply_add(square, kCubic, kLinear),
                               multiply_add(square, 3 * kCubic, kLinear));
    } else {
      const float positive = g < 0 ? 0 : g;
      return {positive * positive, 2 * positive};
    }
  }
};

struct Gated {
  float out, d_gate, d_up;

  template <Activation kKind, bool kBackward>
  static KERNVET_DEVICE Gated of(const SwiGluParams& p, float gate, float up, float d_out) {
    const Activated g = Activated::of<kKind, kBackward>(at_most(gate, p.limit), p.alpha);
    const float factor = at_least(at_most(up, p.limit), -p.limit) + p.up_offset;
    return {g.value * factor, gate > p.limit ? 0 : d_out * factor * g.slope,
            fabsf(up) > p.limit ? 0 : d_out * g.value};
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
    each_of<kRun>([&](int i) {
      const Gated each = Gated::of<kKind, kBackward>(p, gate.at[i], up.at[i], d_out.at[i]);
      out.at[i] = each.out;
      d_gate.at[i] = each.d_gate;
      d_up.at[i] = each.d_up;
    });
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

// The variant's kind is the Activation.
template <int kVariant>
struct DenseSwiGluForward {
  using Params = SwiGluParams;
  using Piece = DenseRow<kDenseTypeOf<kVariant>, kForwardRuns>;
  static constexpr int kThreads = kRowThreads;
  static constexpr auto kKind = static_cast<Activation>(kKindOf<kVariant>);

  static KERNVET_DEVICE void run(const Params& p) {
    const OwnPiece own(p.gate, p.pieces);
    if (!own.exists()) return;
    const auto gate = own.load<Piece>(p.gate), up = own.load<Piece>(p.up);
    Piece::store(p.out, own.row, own.share,
                 [&](int i) { return Gated::of<kKind, false>(p, gate[i], up[i], 0).out; });
  }
};

template <int kVariant>
struct DenseSwiGluBackward : DenseSwiGluForward<kVariant> {
  using Forward = DenseSwiGluForward<kVariant>;
  using Piece = typename Forward::Piece;

  static KERNVET_DEVICE void run(const SwiGluParams& p) {
    const OwnPiece own(p.gate, p.pieces);
    if (!own.exists()) return;
    const auto gate = own.load<Piece>(p.gate), up = own.load<Piece>(p.up),
               d_out = own.load<Piece>(p.d_out);
    Gated all[Piece::kCount];
    each_of<Piece::kCount>(
        [&](int i) { all[i] = Gated::of<Forward::kKind, true>(p, gate[i], up[i], d_out[i]); });
    if (p.d_up) Piece::store(p.d_up, own.row, own.share, [&](int i) { return all[i].d_up; });
    if (p.d_gate) Piece::store(p.d_gate, own.row, own.share, [&](int i) { return all[i].d_gate; });
  }
};

void add_swiglu(KernelTable& table) {
  constexpr int kActivations = static_cast<int>(Activation::relu2) + 1;
  add_variants<SwiGluForward, kActivations>(table);
  add_variants<SwiGluBackward, kActivations>(table);
  add_variants<DenseSwiGluForward, variant_of(0, kActivations)>(table);
  add_variants<DenseSwiGluBackward, variant_of(0, kActivations)>(table);
}

}  // namespace kernvet::cuda::kernels
