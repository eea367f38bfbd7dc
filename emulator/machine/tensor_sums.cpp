#include "emulator/machine/tensor_sums.h"

#include <cmath>
#include <cstring>

#include "emulator/machine/encodings.h"
#include "emulator/machine/vectorized.h"

namespace kernvet::cuda::ptx {
namespace {

constexpr int kF32LeastExponent = -126;
constexpr int kZerosExponent = -400;  // so that a zero never sets a sum's alignment

int least_exponent_of(Format type) {
  return type == Format::f16    ? 1 - kF16Encoding.bias()
         : type == Format::e4m3 ? 1 - kE4m3Encoding.bias()
         : type == Format::e5m2 ? 1 - kE5m2Encoding.bias()
                                : kF32LeastExponent;
}

[[gnu::always_inline]] inline double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<Wide>(exponent + 1023) << 52);
}

[[gnu::always_inline]] inline int exponent_of(float value, int least) {
  const int stored = static_cast<int>(bits_of(value) >> 23 & 0xFF) - 127;
  return value == 0 ? kZerosExponent : std::max(stored, least);
}

// Adds the products from k = first on, as many as the rule's block. f64 holds each of them exactly,
// and their total once they are aligned.
void add_block(const SumRule& rule, int first, const Factors<16>& a, const Factors<8>& b,
               Sums& sums) {
  const int a_least = least_exponent_of(a.type), b_least = least_exponent_of(b.type);
  for (int n = 0; n < 8; ++n) {
    int largest[16];
    double plain[16], to_steps[16], steps[16];
    for (int m = 0; m < 16; ++m) largest[m] = exponent_of(sums[n][m], kF32LeastExponent);
    for (int k = first; k < first + rule.block; ++k) {
      const int of_b = exponent_of(b.values[k][n], b_least);
#pragma omp simd
      for (int m = 0; m < 16; ++m)
        largest[m] = std::max(largest[m], exponent_of(a.values[k][m], a_least) + of_b);
    }
#pragma omp simd
    for (int m = 0; m < 16; ++m) {
      plain[m] = sums[n][m];
      to_steps[m] = power_of_two(rule.aligned_bits - largest[m]);
      steps[m] = std::trunc(plain[m] * to_steps[m]);
    }
    for (int k = first; k < first + rule.block; ++k) {
#pragma omp simd
      for (int m = 0; m < 16; ++m) {
        const double product = double{a.values[k][m]} * b.values[k][n];
        plain[m] += product;
        steps[m] += std::trunc(product * to_steps[m]);
      }
    }
#pragma omp simd
    for (int m = 0; m < 16; ++m) {
      const double exact =
          (steps[m] + 0) * power_of_two(largest[m] - rule.aligned_bits);  // never -0
      const auto total =
          std::bit_cast<double>(std::bit_cast<Wide>(exact) & ~Wide{0} << (52 - rule.kept_bits));
      // A subnormal total keeps fewer bits, so converting it may round up. That is undone.
      const auto nearest = static_cast<float>(total);
      const bool rose = std::abs(nearest) > std::abs(total) && std::isfinite(nearest);
      const Word bits = (bits_of(nearest) - (rose ? 1 : 0)) & kAllLanes << (23 - rule.kept_bits);
      sums[n][m] = std::isfinite(plain[m]) ? float_of(bits) : static_cast<float>(plain[m]);
    }
  }
}

// 2^exponent of each value, and 0 for a zero. Returns false if a nonzero value's exponent is beyond
// ±most.
template <int kCount>
bool take_powers(const float* values, int least_exponent, int most, float* powers) {
  const int least = (least_exponent + 127) << 23;
  Word highest = 0, lowest = kAllLanes;
#pragma omp simd reduction(max : highest) reduction(min : lowest)
  for (int i = 0; i < kCount; ++i) {
    const Word magnitude = bits_of(values[i]) & 0x7FFFFFFF;
    highest = std::max(highest, magnitude);
    lowest = std::min(lowest, magnitude - 1);
    powers[i] = float_of(magnitude == 0 ? 0 : std::max<int>(magnitude & 0x7F800000, least));
  }
  return highest < Word(128 + most) << 23 && lowest >= (Word(127 - most) << 23) - 1;
}

// The same as add_block, at several times its speed. Where values are of moderate size, f32 holds
// products and their scaled forms exactly. Otherwise it returns false, and has changed nothing.
template <int kBlock>
bool add_moderate_block(const SumRule& rule, int first, const Factors<16>& a, const Factors<8>& b,
                        Sums& sums) {
  constexpr int kMostExponent = 49, kMostSteps = 0x78000000, kLeastPower = bits_of(0x1p-98F);
  alignas(64) float a_powers[kBlock][16], b_powers[kBlock][8];
  alignas(64) Sums c_powers, totals;
  const float *a_values = &a.values[0][0] + 16 * first, *b_values = &b.values[0][0] + 8 * first;
  if (!take_powers<kBlock * 16>(a_values, least_exponent_of(a.type), kMostExponent,
                                &a_powers[0][0]) ||
      !take_powers<kBlock * 8>(b_values, least_exponent_of(b.type), kMostExponent,
                               &b_powers[0][0]) ||
      !take_powers<8 * 16>(&sums[0][0], kF32LeastExponent, 2 * kMostExponent, &c_powers[0][0]))
    return false;
  const int aligned = rule.aligned_bits << 23, kept = -1 << (23 - rule.kept_bits);
  alignas(64) int most_steps[16] = {};
  for (int n = 0; n < 8; ++n) {
#pragma omp simd
    for (int m = 0; m < 16; ++m) {
      int largest = std::max<int>(bits_of(c_powers[n][m]), kLeastPower), products = 0;
#pragma GCC unroll 32
      for (int k = 0; k < kBlock; ++k)
        largest = std::max<int>(largest, bits_of(a_powers[k][m] * b_powers[k][n]));
      const float to_steps = float_of(Word{254} * (1 << 23) + aligned - largest);
#pragma GCC unroll 32
      for (int k = 0; k < kBlock; ++k)
        products += static_cast<int>(a_values[16 * k + m] * b_values[8 * k + n] * to_steps);
      // Each product is below 2^27 steps, so only sixteen of them can leave no room for c.
      if constexpr (kBlock >= 16) {
        most_steps[m] = std::max(most_steps[m], std::abs(products));
        products = std::abs(products) < kMostSteps ? products : 0;
      }
      const int total = products + static_cast<int>(sums[n][m] * to_steps);
      const auto nearest = static_cast<float>(total);
      const int rose = std::abs(static_cast<int>(nearest)) > std::abs(total) ? 1 : 0;
      totals[n][m] = float_of((bits_of(nearest) - rose) & kept) * float_of(largest - aligned);
    }
  }
  if (kBlock >= 16 && std::ranges::max(most_steps) >= kMostSteps) return false;
  std::memcpy(sums, totals, sizeof totals);
  return true;
}

}  // namespace

SumRule sum_rule(int arch, Format operands) {
  const int f16_block = arch >= 90 ? 16 : 8;
  if (is_fp8(operands)) return {2 * f16_block, 13, 13};
  return {operands == Format::f32 ? f16_block / 2 : f16_block, arch >= 90 ? 25 : 24, 23};
}

void accumulate(const SumRule& rule, int depth, const Factors<16>& a, const Factors<8>& b,
                Sums& c) {
  static const std::array by_block{
      vectorized<add_moderate_block<4>>(), vectorized<add_moderate_block<8>>(),
      vectorized<add_moderate_block<16>>(), vectorized<add_moderate_block<32>>()};
  const auto add_moderate = by_block[std::countr_zero<Word>(rule.block / 4)];
  for (int first = 0; first < depth; first += rule.block) {
    if (!add_moderate(rule, first, a, b, c)) run_vectorized<add_block>(rule, first, a, b, c);
  }
}

}  // namespace kernvet::cuda::ptx
