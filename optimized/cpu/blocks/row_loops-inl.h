// Loops over an f32 row of any length, a vector at a time. Included once for each SIMD target.
#if defined(KERNVET_ROW_LOOPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNVET_ROW_LOOPS_INL_H
#undef KERNVET_ROW_LOOPS_INL_H
#else
#define KERNVET_ROW_LOOPS_INL_H
#endif

#include <cstring>

#include "optimized/cpu/blocks/convert.h"
#include "optimized/cpu/blocks/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kernvet::cpu::HWY_NAMESPACE {

struct WholeVector {
  Index at;
  Floats read(const float* row) const { return load(row + at); }
  void write(Floats values, float* row) const { store(values, row + at); }
  void write(Floats values, RowTarget row) const {
    row.streams ? hn::Stream(values, kFloat, row.floats + at) : write(values, row.floats);
  }
};

// Highway 1.0 has no LoadN. The missing lanes read as 0.
struct PartialVector {
  Index at, count;
  Floats read(const float* row) const {
    float lanes[kLanes] = {};
    std::memcpy(lanes, row + at, count * sizeof(float));
    return load(lanes);
  }
  void write(Floats values, RowTarget row) const { write(values, row.floats); }
  void write(Floats values, float* row) const {
    float lanes[kLanes];
    store(values, lanes);
    std::memcpy(row + at, lanes, count * sizeof(float));
  }
};

// A pass over a cached row leaves memory idle. If rows are not dense, the fetch is only wasted.
HWY_INLINE void fetch_next_row(const float* at, Index n) { __builtin_prefetch(at + n, 0, 2); }

template <class Step>
HWY_INLINE void each_vector(Index first, Index end, const Step& step) {
  for (; first + kLanes <= end; first += kLanes) step(WholeVector{first});
  if (first < end) step(PartialVector{first, end - first});
}

// Four chains hide the latency of the addition.
template <class Term>
HWY_INLINE float sum_over(Index n, const Term& add_term) {
  Floats a = splat(0), b = a, c = a, d = a;
  Index at = 0;
  for (; at + 4 * kLanes <= n; at += 4 * kLanes) {
    a = add_term(WholeVector{at}, a);
    b = add_term(WholeVector{at + kLanes}, b);
    c = add_term(WholeVector{at + 2 * kLanes}, c);
    d = add_term(WholeVector{at + 3 * kLanes}, d);
  }
  each_vector(at, n, [&](auto v) HWY_ATTR { a = add_term(v, a); });
  return sum_of((a + b) + (c + d));
}

}  // namespace kernvet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
