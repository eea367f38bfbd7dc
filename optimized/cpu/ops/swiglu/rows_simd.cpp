#include "optimized/cpu/ops/swiglu/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "optimized/cpu/ops/swiglu/rows_simd.cpp"
#include <hwy/foreach_target.h>

#include "optimized/cpu/blocks/row_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kernvet::cpu::HWY_NAMESPACE {
namespace {

struct Activated {
  Floats value, slope;
};

// g · sigmoid(x), where x has the slope `rise` in g. It starts from exp(-|x|), which cannot
// overflow, and neither the sigmoid nor its complement comes from a subtraction.
HWY_INLINE Activated gated(Floats g, Floats x, Floats rise) {
  const Floats e = exp(hn::Neg(hn::Abs(x)));
  const Floats larger = splat(1) / (splat(1) + e), smaller = e * larger;
  const auto negative = x < splat(0);
  const Floats s = hn::IfThenElse(negative, smaller, larger), value = g * s;
  return {value, hn::MulAdd(value * hn::IfThenElse(negative, larger, smaller), rise, s)};
}

// The normal tail is the density times a polynomial, to 7.5e-8: Abramowitz and Stegun, 26.2.17.
HWY_INLINE Activated gelu(Floats g) {
  const Floats density = exp(g * g * splat(-0.5F)) * splat(0.39894228F);
  const Floats t = splat(1) / hn::MulAdd(hn::Abs(g), splat(0.2316419F), splat(1));
  Floats sum = hn::MulAdd(splat(1.330274429F), t, splat(-1.821255978F));
  sum = hn::MulAdd(hn::MulAdd(sum, t, splat(1.781477937F)), t, splat(-0.356563782F));
  const Floats tail = density * t * hn::MulAdd(sum, t, splat(0.319381530F));
  const Floats below = hn::IfThenElse(g < splat(0), tail, splat(1) - tail);
  return {g * below, hn::MulAdd(g, density, below)};
}

template <Activation kKind>
HWY_INLINE Activated activated(Floats g, float alpha) {
  if constexpr (kKind == Activation::silu) {
    return gated(g, g * splat(alpha), splat(alpha));
  } else if constexpr (kKind == Activation::gelu) {
    return gelu(g);
  } else if constexpr (kKind == Activation::gelu_tanh) {
    constexpr float kLinear = 1.5957691216F, kCubic = 0.0713548163F;  // of twice tanh's argument
    const Floats square = hn::Min(g * g, splat(1e8F));                // so that 0 · rise is 0
    return gated(g, g * hn::MulAdd(square, splat(kCubic), splat(kLinear)),
                 hn::MulAdd(square, splat(3 * kCubic), splat(kLinear)));
  } else {
    const Floats positive = hn::IfThenZeroElse(g < splat(0), g);
    return {positive * positive, positive + positive};
  }
}

constexpr Index kAhead = 512;  // elements

// Calls step(vector, activation, factor, where gate is past the limit, where up is).
template <Activation kKind, class Step>
HWY_INLINE void each_pair(const SwiGluOptions& options, const float* gate, const float* up, Index n,
                          const Step& step) {
  const float limit = options.limit > 0 ? static_cast<float>(options.limit) : kInfinity;
  const auto alpha = static_cast<float>(options.alpha),
             offset = static_cast<float>(options.up_offset);
  each_vector(0, n, [=](auto v) HWY_ATTR {
    prefetch(gate + v.at, kAhead);
    prefetch(up + v.at, kAhead);
    const Floats g = v.read(gate), u = v.read(up);
    const auto gate_is_past = g > splat(limit), up_is_past = hn::Abs(u) > splat(limit);
    step(v, activated<kKind>(hn::IfThenElse(gate_is_past, splat(limit), g), alpha),
         hn::IfThenElse(up_is_past, hn::CopySignToAbs(splat(limit), u), u) + splat(offset),
         gate_is_past, up_is_past);
  });
}

template <class Step>
HWY_INLINE void each_pair(const SwiGluOptions& options, const float* gate, const float* up, Index n,
                          const Step& step) {
  switch (options.activation) {
    case Activation::silu: return each_pair<Activation::silu>(options, gate, up, n, step);
    case Activation::gelu: return each_pair<Activation::gelu>(options, gate, up, n, step);
    case Activation::gelu_tanh: return each_pair<Activation::gelu_tanh>(options, gate, up, n, step);
    case Activation::relu2: return each_pair<Activation::relu2>(options, gate, up, n, step);
  }
}

}  // namespace

void swiglu_row_simd(const SwiGluOptions& options, const float* gate, const float* up, Index n,
                     RowTarget out) {
  each_pair(options, gate, up, n,
            [=](auto v, const Activated& g, Floats factor, auto, auto)
                HWY_ATTR { v.write(g.value * factor, out); });
}

void swiglu_row_gradient_simd(const SwiGluOptions& options, const float* gate, const float* up,
                              const float* d_out, Index n, RowTarget d_gate, RowTarget d_up) {
  each_pair(options, gate, up, n,
            [=](auto v, const Activated& g, Floats factor, auto gate_is_past, auto up_is_past)
                HWY_ATTR {
                  prefetch(d_out + v.at, kAhead);
                  const Floats gradient = v.read(d_out);
                  v.write(hn::IfThenZeroElse(gate_is_past, gradient * factor * g.slope), d_gate);
                  v.write(hn::IfThenZeroElse(up_is_past, gradient * g.value), d_up);
                });
}

}  // namespace kernvet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernvet::cpu {

HWY_EXPORT(swiglu_row_simd);
HWY_EXPORT(swiglu_row_gradient_simd);

void swiglu_row(const SwiGluOptions& options, const float* gate, const float* up, Index n,
                RowTarget out) {
  HWY_DYNAMIC_DISPATCH(swiglu_row_simd)(options, gate, up, n, out);
}

void swiglu_row_gradient(const SwiGluOptions& options, const float* gate, const float* up,
                         const float* d_out, Index n, RowTarget d_gate, RowTarget d_up) {
  HWY_DYNAMIC_DISPATCH(swiglu_row_gradient_simd)(options, gate, up, d_out, n, d_gate, d_up);
}

}  // namespace kernvet::cpu
#endif
