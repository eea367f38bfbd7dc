#include "optimized/cpu/blocks/row_math.h"

#include <algorithm>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "optimized/cpu/blocks/row_math.cpp"
#include <hwy/foreach_target.h>

#include "optimized/cpu/blocks/row_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kernvet::cpu::HWY_NAMESPACE {
namespace {

// Taylor series, within 1 ulp on |r| <= π/4. The angle is r + quadrant · π/2, quadrant in -2..2.
HWY_INLINE void cos_and_sin_of(Floats r, Floats quadrant, Floats& cos, Floats& sin) {
  const Floats z = r * r;
  Floats s = hn::MulAdd(splat(1.0F / 362880), z, splat(-1.0F / 5040));
  s = hn::MulAdd(hn::MulAdd(s, z, splat(1.0F / 120)), z, splat(-1.0F / 6));
  s = hn::MulAdd(s * z, r, r);
  Floats c = hn::MulAdd(splat(-1.0F / 3628800), z, splat(1.0F / 40320));
  c = hn::MulAdd(hn::MulAdd(c, z, splat(-1.0F / 720)), z, splat(1.0F / 24));
  c = hn::MulAdd(hn::MulAdd(c, z, splat(-0.5F)), z, splat(1));
  const Floats quadrant_cos = splat(1) - hn::Abs(quadrant);
  const Floats quadrant_sin = quadrant * (splat(2) - hn::Abs(quadrant));
  cos = c * quadrant_cos - s * quadrant_sin;
  sin = s * quadrant_cos + c * quadrant_sin;
}

}  // namespace

float dot_simd(const float* a, const float* b, Index n) {
  return sum_over(
      n, [=](auto v, Floats sum) HWY_ATTR { return hn::MulAdd(v.read(a), v.read(b), sum); });
}

void add_simd(const float* a, const float* b, Index n, float* sum) {
  each_vector(0, n, [=](auto v) HWY_ATTR { v.write(v.read(a) + v.read(b), sum); });
}

void rmsnorm_row_simd(const float* x, const float* weight, float rstd, Index n, RowTarget out) {
  each_vector(0, n, [=](auto v) HWY_ATTR {
    fetch_next_row(x + v.at, n);
    v.write(v.read(x) * splat(rstd) * v.read(weight), out);
  });
}

void rmsnorm_row_gradient_simd(const float* x, const float* weight, const float* d_out, float rstd,
                               Index n, RowTarget d_x, float* d_gamma) {
  const float total = sum_over(n, [=](auto v, Floats sum) HWY_ATTR {
    return hn::MulAdd(v.read(d_out) * v.read(weight), v.read(x) * splat(rstd), sum);
  });
  const float projection = total / static_cast<float>(n);
  each_vector(0, n, [=](auto v) HWY_ATTR {
    fetch_next_row(x + v.at, n);
    fetch_next_row(d_out + v.at, n);
    const Floats normed = v.read(x) * splat(rstd), gradient = v.read(d_out);
    v.write(hn::MulAdd(gradient, normed, v.read(d_gamma)), d_gamma);
    v.write(hn::NegMulAdd(normed, splat(projection), gradient * v.read(weight)) * splat(rstd), d_x);
  });
}

void cos_and_sin_simd(double position, const double* turns, Index n, float* cos, float* sin) {
  constexpr double kRounder = 0x1.8p52;  // adding and subtracting it rounds to an integer
  for (Index i = 0; i < n; ++i) {
    const double whole = position * turns[i];
    const double quarters = 4 * (whole - (whole + kRounder - kRounder));
    const double quadrant = quarters + kRounder - kRounder;
    cos[i] = static_cast<float>((quarters - quadrant) * (std::numbers::pi / 2));
    sin[i] = static_cast<float>(quadrant);
  }
  each_vector(0, n, [=](auto v) HWY_ATTR {
    Floats c, s;
    cos_and_sin_of(v.read(cos), v.read(sin), c, s);
    v.write(c, cos);
    v.write(s, sin);
  });
}

void rotate_halves_simd(const float* x, const float* cos, const float* sin, Index pairs,
                        float* out) {
  each_vector(0, pairs, [=](auto v) HWY_ATTR {
    const Floats a = v.read(x), b = v.read(x + pairs), c = v.read(cos), s = v.read(sin);
    v.write(hn::NegMulAdd(b, s, a * c), out);
    v.write(hn::MulAdd(a, s, b * c), out + pairs);
  });
}

void rotate_neighbours_simd(const float* x, const float* cos, const float* sin, Index pairs,
                            float* out) {
  Index i = 0;
  for (; i + kLanes <= pairs; i += kLanes) {
    Floats a, b;
    hn::LoadInterleaved2(kFloat, x + 2 * i, a, b);
    const Floats c = load(cos + i), s = load(sin + i);
    hn::StoreInterleaved2(hn::NegMulAdd(b, s, a * c), hn::MulAdd(a, s, b * c), kFloat, out + 2 * i);
  }
  for (; i < pairs; ++i) {
    const float a = x[2 * i], b = x[2 * i + 1];
    out[2 * i] = a * cos[i] - b * sin[i];
    out[2 * i + 1] = a * sin[i] + b * cos[i];
  }
}

void multiply_blocks_simd(const float* x, Index n, Index block, const float* factors, float* out) {
  for (Index first = 0; first < n; first += block, ++factors) {
    const float factor = *factors;
    each_vector(first, std::min(first + block, n),
                [=](auto v) HWY_ATTR { v.write(v.read(x) * splat(factor), out); });
  }
}

}  // namespace kernvet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernvet::cpu {

HWY_EXPORT(dot_simd);
HWY_EXPORT(add_simd);
HWY_EXPORT(rmsnorm_row_simd);
HWY_EXPORT(rmsnorm_row_gradient_simd);
HWY_EXPORT(cos_and_sin_simd);
HWY_EXPORT(rotate_halves_simd);
HWY_EXPORT(rotate_neighbours_simd);
HWY_EXPORT(multiply_blocks_simd);

float dot(const float* a, const float* b, Index n) {
  return HWY_DYNAMIC_DISPATCH(dot_simd)(a, b, n);
}

void add(const float* a, const float* b, Index n, float* sum) {
  HWY_DYNAMIC_DISPATCH(add_simd)(a, b, n, sum);
}

void rmsnorm_row(const float* x, const float* weight, float rstd, Index n, RowTarget out) {
  HWY_DYNAMIC_DISPATCH(rmsnorm_row_simd)(x, weight, rstd, n, out);
}

void rmsnorm_row_gradient(const float* x, const float* weight, const float* d_out, float rstd,
                          Index n, RowTarget d_x, float* d_gamma) {
  HWY_DYNAMIC_DISPATCH(rmsnorm_row_gradient_simd)(x, weight, d_out, rstd, n, d_x, d_gamma);
}

void cos_and_sin(double position, const double* turns, Index n, float* cos, float* sin) {
  HWY_DYNAMIC_DISPATCH(cos_and_sin_simd)(position, turns, n, cos, sin);
}

void rotate_halves(const float* x, const float* cos, const float* sin, Index pairs, float* out) {
  HWY_DYNAMIC_DISPATCH(rotate_halves_simd)(x, cos, sin, pairs, out);
}

void rotate_neighbours(const float* x, const float* cos, const float* sin, Index pairs,
                       float* out) {
  HWY_DYNAMIC_DISPATCH(rotate_neighbours_simd)(x, cos, sin, pairs, out);
}

void multiply_blocks(const float* x, Index n, Index block, const float* factors, float* out) {
  HWY_DYNAMIC_DISPATCH(multiply_blocks_simd)(x, n, block, factors, out);
}

}  // namespace kernvet::cpu
#endif
