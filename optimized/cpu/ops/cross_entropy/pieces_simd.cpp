#include <algorithm>
#include <cmath>

#include "optimized/cpu/ops/cross_entropy/pieces.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "optimized/cpu/ops/cross_entropy/pieces_simd.cpp"
#include <hwy/foreach_target.h>

#include "optimized/cpu/blocks/row_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kernvet::cpu::HWY_NAMESPACE {
namespace {

// The lanes past the row's end are -inf, which has no weight.
HWY_INLINE Floats logits_at(WholeVector v, const float* z) { return v.read(z); }
HWY_INLINE Floats logits_at(PartialVector v, const float* z) {
  return hn::IfThenElse(hn::FirstN(kFloat, v.count), v.read(z), splat(-kInfinity));
}

}  // namespace

void soft_capped_simd(const float* logits, float softcap, Index n, float* z) {
  each_vector(0, n, [=](auto v) HWY_ATTR {
    v.write(splat(softcap) * tanh(v.read(logits) * splat(1 / softcap)), z);
  });
}

void add_logits_simd(const float* z, Index n, LogitSums& row) {
  Floats highest = splat(row.largest);
  row.total += sum_over(n, [&](auto v, Floats sum) HWY_ATTR {
    highest = hn::Max(logits_at(v, z), highest);
    return sum + v.read(z);
  });
  const float largest = hn::GetLane(hn::MaxOfLanes(kFloat, highest));
  const float base = largest == -kInfinity ? 0 : largest;  // every logit so far may be -inf
  const float sum = sum_over(n, [=](auto v, Floats so_far) HWY_ATTR {
    prefetch(z, v.at + n);
    return so_far + exp(logits_at(v, z) - splat(base));
  });
  row.sum = row.sum * std::exp(static_cast<double>(row.largest) - base) + sum;
  row.largest = largest;
}

void loss_gradient_simd(const float* logits, const LossSlope& slope, Index target, Index n,
                        float* d_logits) {
  const auto run = [&](Index first, Index end, float wanted) HWY_ATTR {
    const LossSlope own = slope;
    const auto of_z = [=](Floats z) HWY_ATTR {
      return hn::MulSub(exp(z - splat(own.lse)), splat(own.of_p), splat(wanted)) *
             splat(own.weight);
    };
    if (own.softcap == 0)
      return each_vector(first, end,
                         [=](auto v) HWY_ATTR { v.write(of_z(v.read(logits)), d_logits); });
    each_vector(first, end, [=](auto v) HWY_ATTR {
      const Floats capped = tanh(v.read(logits) * splat(1 / own.softcap));
      v.write(of_z(splat(own.softcap) * capped) * hn::NegMulAdd(capped, capped, splat(1)),
              d_logits);
    });
  };
  const Index before = std::clamp<Index>(target, 0, n), after = std::clamp<Index>(target + 1, 0, n);
  for (const auto& [first, end] :
       {std::pair(Index{0}, before), std::pair(before, after), std::pair(after, n)})
    run(first, end, slope.uniform + (first == target ? slope.of_target : 0));
}

}  // namespace kernvet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernvet::cpu {

HWY_EXPORT(soft_capped_simd);
HWY_EXPORT(add_logits_simd);
HWY_EXPORT(loss_gradient_simd);

const float* soft_capped(const float* logits, float softcap, Index n, float* z) {
  HWY_DYNAMIC_DISPATCH(soft_capped_simd)(logits, softcap, n, z);
  return z;
}

void add_logits(const float* z, Index n, LogitSums& row) {
  HWY_DYNAMIC_DISPATCH(add_logits_simd)(z, n, row);
}

void loss_gradient(const float* logits, const LossSlope& slope, Index target, Index n,
                   float* d_logits) {
  HWY_DYNAMIC_DISPATCH(loss_gradient_simd)(logits, slope, target, n, d_logits);
}

}  // namespace kernvet::cpu
#endif
