// The loops here have fixed lengths and no branches, so that the compiler vectorizes them.
#include "emulator/machine/tensor_sums.h"

#include <algorithm>
#include <cmath>

#include "optimized/cuda/runtime/minifloat.h"

#ifdef __x86_64__
#define KERNVET_ALSO_FOR_AVX2 [[gnu::target_clones("avx2", "default")]]
#else
#define KERNVET_ALSO_FOR_AVX2
#endif

namespace kernvet::cuda::emulated {
namespace {

constexpr int kF32LeastExponent = -126;
constexpr int kZerosExponent = -400;  // so that a zero's product is below every other

// Values as significand × 2^exponent, with significands below 2 in size. Infinities and NaN count
// as zeros, and are added apart.
template <int kRows, int kColumns>
struct Split {
  float significands[kRows][kColumns];
  int exponents[kRows][kColumns];
  int non_finite = 0;

  [[gnu::always_inline]] Split(const float (*values)[kColumns], int rows, int least_exponent) {
    int found = 0;
    for (int row = 0; row < rows; ++row) {
      for (int i = 0; i < kColumns; ++i) {
        const Word bits = bits_of(values[row][i]);
        const int stored = static_cast<int>(bits >> 23 & 0xFF) - 127;
        const int exponent = std::min(std::max(stored, least_exponent), 127);
        const Word is_finite = stored == 128 ? 0 : 1;
        const float finite = float_of(bits & -is_finite);
        significands[row][i] = finite * float_of((128 - exponent) << 23) * 0.5F;
        exponents[row][i] = bits_of(finite) << 1 == 0 ? kZerosExponent : exponent;
        found |= stored == 128 ? 1 : 0;
      }
    }
    non_finite = found;
  }
};

int least_exponent_of(DType type) {
  return type == DType::f32 || type == DType::bf16 ? kF32LeastExponent
                                                   : 1 - Minifloat::of(type).bias;
}

// significand × 2^shift, truncated. Significands are below 4, so a shift of -2 or less gives 0.
[[gnu::always_inline]] inline int whole_steps(float significand, int shift) {
  return static_cast<int>(significand * float_of((std::max(shift, -2) + 127) << 23));
}

[[gnu::always_inline]] inline double two_to(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

// Adds the products from k = first on, as many as the rule's block.
KERNVET_ALSO_FOR_AVX2
void add_block(const SumRule& rule, int first, const Factors<16>& a_values,
               const Factors<8>& b_values, float (&sums)[16][8]) {
  constexpr int kMostDepth = Factors<8>::kMostDepth;
  const int block = rule.block;
  const Split<kMostDepth, 16> a(a_values.values + first, block, least_exponent_of(a_values.type));
  const Split<kMostDepth, 8> b(b_values.values + first, block, least_exponent_of(b_values.type));
  const Split<16, 8> c(sums, 16, kF32LeastExponent);
  const std::uint64_t kept = ~std::uint64_t{0} << (52 - rule.kept_bits);
  double totals[16][8];
  for (int m = 0; m < 16; ++m) {
    int steps[8];  // the exponent of the last bit that is kept
    std::ranges::copy(c.exponents[m], steps);
    for (int k = 0; k < block; ++k) {
      for (int n = 0; n < 8; ++n)
        steps[n] = std::max(steps[n], a.exponents[k][m] + b.exponents[k][n]);
    }
    for (int& step : steps) step -= rule.aligned_bits;
    // Sixteen products below 2^27 steps fit an int, but not together with c.
    int products[8] = {};
    for (int k = 0; k < block; ++k) {
      for (int n = 0; n < 8; ++n) {
        products[n] += whole_steps(a.significands[k][m] * b.significands[k][n],
                                   a.exponents[k][m] + b.exponents[k][n] - steps[n]);
      }
    }
    for (int n = 0; n < 8; ++n) {
      const double c_steps = whole_steps(c.significands[m][n], c.exponents[m][n] - steps[n]);
      const double total = (products[n] + c_steps) * two_to(steps[n]);
      totals[m][n] = std::bit_cast<double>(std::bit_cast<std::uint64_t>(total) & kept);
    }
  }
  if ((a.non_finite | b.non_finite | c.non_finite) != 0) {
    for (int m = 0; m < 16; ++m) {
      for (int n = 0; n < 8; ++n) {
        double sum = sums[m][n];
        for (int k = first; k < first + block; ++k)
          sum += double{a_values.values[k][m]} * b_values.values[k][n];
        if (!std::isfinite(sum)) totals[m][n] = sum;
      }
    }
  }
  // A subnormal total keeps fewer bits, so converting it may round up. That is undone.
  const Word kept_of_f32 = ~Word{0} << (23 - rule.kept_bits);
  for (int m = 0; m < 16; ++m) {
    for (int n = 0; n < 8; ++n) {
      const auto nearest = static_cast<float>(totals[m][n]);
      const Word rose = std::abs(double{nearest}) > std::abs(totals[m][n]) ? 1 : 0;
      const Word is_finite = (bits_of(nearest) & 0x7F800000) != 0x7F800000 ? 1 : 0;
      sums[m][n] = float_of((bits_of(nearest) - (rose & is_finite)) & kept_of_f32);
    }
  }
}

}  // namespace

SumRule sum_rule(int arch, DType operands) {
  const int f16_block = arch >= 90 ? 16 : 8;
  if (is_fp8(operands)) return {2 * f16_block, 13, 13};
  return {operands == DType::f32 ? f16_block / 2 : f16_block, arch >= 90 ? 25 : 24, 23};
}

void accumulate(const SumRule& rule, int depth, const Factors<16>& a, const Factors<8>& b,
                float (&c)[16][8]) {
  for (int first = 0; first < depth; first += rule.block) add_block(rule, first, a, b, c);
}

}  // namespace kernvet::cuda::emulated
