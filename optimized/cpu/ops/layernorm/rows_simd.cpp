#include <cmath>

#include "optimized/cpu/ops/layernorm/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "optimized/cpu/ops/layernorm/rows_simd.cpp"
#include <hwy/foreach_target.h>

#include "optimized/cpu/blocks/row_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kernvet::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats centered(WholeVector v, const float* x, float mean) {
  return v.read(x) - splat(mean);
}

// The lanes past the row's end stay 0.
HWY_INLINE Floats centered(PartialVector v, const float* x, float mean) {
  float lanes[kLanes] = {};
  for (Index i = 0; i < v.count; ++i) lanes[i] = x[v.at + i] - mean;
  return load(lanes);
}

}  // namespace

RowMoments layernorm_row_simd(const float* x, const float* gamma, const float* beta, double eps,
                              Index n, RowTarget out) {
  const auto width = static_cast<float>(n);
  const float mean =
      sum_over(n, [=](auto v, Floats sum) HWY_ATTR { return sum + v.read(x); }) / width;
  const float squares = sum_over(n, [=](auto v, Floats sum) HWY_ATTR {
    const Floats distance = centered(v, x, mean);
    return hn::MulAdd(distance, distance, sum);
  });
  const auto rstd = static_cast<float>(1 / std::sqrt(static_cast<double>(squares / width) + eps));
  each_vector(0, n, [=](auto v) HWY_ATTR {
    fetch_next_row(x + v.at, n);
    v.write(hn::MulAdd(centered(v, x, mean) * splat(rstd), v.read(gamma), v.read(beta)), out);
  });
  return {mean, rstd};
}

void layernorm_row_gradient_simd(const float* x, const float* gamma, const float* d_out,
                                 RowMoments moments, Index n, RowTarget d_x, float* d_gamma,
                                 float* d_beta) {
  const auto width = static_cast<float>(n);
  const auto normed = [=](auto v)
                          HWY_ATTR { return centered(v, x, moments.mean) * splat(moments.rstd); };
  const float shift =
      sum_over(n, [=](auto v, Floats sum)
                      HWY_ATTR { return hn::MulAdd(v.read(d_out), v.read(gamma), sum); }) /
      width;
  const float projection =
      sum_over(n,
               [=](auto v, Floats sum)
                   HWY_ATTR { return hn::MulAdd(v.read(d_out) * v.read(gamma), normed(v), sum); }) /
      width;
  each_vector(0, n, [=](auto v) HWY_ATTR {
    fetch_next_row(x + v.at, n);
    fetch_next_row(d_out + v.at, n);
    const Floats own = normed(v), gradient = v.read(d_out);
    v.write(hn::MulAdd(gradient, own, v.read(d_gamma)), d_gamma);
    v.write(gradient + v.read(d_beta), d_beta);
    const Floats shifted = hn::MulSub(gradient, v.read(gamma), splat(shift));
    v.write(hn::NegMulAdd(own, splat(projection), shifted) * splat(moments.rstd), d_x);
  });
}

}  // namespace kernvet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernvet::cpu {

HWY_EXPORT(layernorm_row_simd);
HWY_EXPORT(layernorm_row_gradient_simd);

RowMoments layernorm_row(const float* x, const float* gamma, const float* beta, double eps, Index n,
                         RowTarget out) {
  return HWY_DYNAMIC_DISPATCH(layernorm_row_simd)(x, gamma, beta, eps, n, out);
}

void layernorm_row_gradient(const float* x, const float* gamma, const float* d_out,
                            RowMoments moments, Index n, RowTarget d_x, float* d_gamma,
                            float* d_beta) {
  HWY_DYNAMIC_DISPATCH(layernorm_row_gradient_simd)
  (x, gamma, d_out, moments, n, d_x, d_gamma, d_beta);
}

}  // namespace kernvet::cpu
#endif
