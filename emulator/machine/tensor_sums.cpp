#include "emulator/machine/tensor_sums.h"

#include <cmath>
#include <cstring>

#include "emulator/machine/encodings.h"

#ifdef __x86_64__
#define KERNVET_ALSO_FOR_AVX2 [[gnu::target_clones("avx2", "default")]]
#else
#define KERNVET_ALSO_FOR_AVX2
#endif

namespace kernvet::cuda::ptx {
namespace {

constexpr int kF32LeastExponent = -126;
constexpr int kZerosExponent = -400;  // so that a zero never sets a sum's alignment

using Floats [[gnu::vector_size(32)]] = float;
using Ints [[gnu::vector_size(32)]] = int;
using Doubles [[gnu::vector_size(64)]] = double;
using Longs [[gnu::vector_size(64)]] = std::int64_t;
using UnsignedLongs [[gnu::vector_size(64)]] = std::uint64_t;

[[gnu::always_inline]] inline bool has_any(const Ints& flags) {
  std::uint64_t words[4];
  std::memcpy(words, &flags, sizeof words);
  return (words[0] | words[1] | words[2] | words[3]) != 0;
}

// Values as significand × 2^exponent, with significands below 2 in size. Infinities and NaN count
// as zeros, and are added apart.
template <int kMostVectors>
struct Split {
  Floats significands[kMostVectors];
  Ints exponents[kMostVectors];
  Ints non_finite{};

  [[gnu::always_inline]] Split(const float* values, int vectors, int least_exponent) {
    for (int i = 0; i < vectors; ++i) {
      Ints bits;
      std::memcpy(&bits, values + 8 * i, sizeof bits);
      const Ints stored = (bits >> 23 & 0xFF) - 127, is_finite = stored != 128;
      const Ints exponent = (stored > least_exponent ? stored : least_exponent) & is_finite;
      significands[i] = Floats(bits & is_finite) * Floats((128 - exponent) << 23) * 0.5F;
      exponents[i] = (bits & is_finite & 0x7FFFFFFF) == 0 ? kZerosExponent : exponent;
      non_finite |= ~is_finite;
    }
  }
};

int least_exponent_of(Format type) {
  return type == Format::f16    ? 1 - kF16Encoding.bias()
         : type == Format::e4m3 ? 1 - kE4m3Encoding.bias()
         : type == Format::e5m2 ? 1 - kE5m2Encoding.bias()
                                : kF32LeastExponent;
}

// Adds significand × 2^shift, truncated. `shift` has f32's bias of 127 added. Significands are
// below 4, so a shift of -2 or less gives 0.
[[gnu::always_inline]] inline void add_whole_steps(const Floats& significand, const Ints& shift,
                                                   Ints& sum) {
  sum += __builtin_convertvector(significand * Floats((shift > 125 ? shift : 125) << 23), Ints);
}

[[gnu::cold]] void add_non_finite(int first, int last, const Factors<16>& a, const Factors<8>& b,
                                  const float (&before)[16][8], float (&after)[16][8]) {
  for (int m = 0; m < 16; ++m) {
    for (int n = 0; n < 8; ++n) {
      double sum = before[m][n];
      for (int k = first; k < last; ++k) sum += double{a.values[k][m]} * b.values[k][n];
      if (!std::isfinite(sum)) after[m][n] = static_cast<float>(sum);
    }
  }
}

// Adds the products from k = first on, as many as the rule's block. A vector is a row of sums.
KERNVET_ALSO_FOR_AVX2
void add_block(const SumRule& rule, int first, const Factors<16>& a_values,
               const Factors<8>& b_values, float (&sums)[16][8]) {
  constexpr int kMostDepth = Factors<8>::kMostDepth;
  const int block = rule.block;
  const Split<2 * kMostDepth> a(a_values.values[first], 2 * block,
                                least_exponent_of(a_values.type));
  const Split<kMostDepth> b(b_values.values[first], block, least_exponent_of(b_values.type));
  const Split<16> c(sums[0], 16, kF32LeastExponent);
  const std::int64_t kept = std::int64_t{-1} << (52 - rule.kept_bits);
  float totals[16][8];
  for (int m = 0; m < 16; ++m) {
    const auto exponent_of_a = [&](int k) { return a.exponents[2 * k + m / 8][m % 8]; };
    Ints step = c.exponents[m];  // the exponent of the last bit that is kept
#pragma GCC unroll 4
    for (int k = 0; k < block; ++k) {
      const Ints exponent = exponent_of_a(k) + b.exponents[k];
      step = exponent > step ? exponent : step;
    }
    step -= rule.aligned_bits;
    // Each product is below 2^27 units of that bit. Sixteen fit an int, so c needs its own.
    Ints products{}, c_steps{};
    const Ints to_steps = 127 - step;
#pragma GCC unroll 4
    for (int k = 0; k < block; ++k) {
      add_whole_steps(a.significands[2 * k + m / 8][m % 8] * b.significands[k],
                      exponent_of_a(k) + b.exponents[k] + to_steps, products);
    }
    add_whole_steps(c.significands[m], c.exponents[m] + to_steps, c_steps);
    Doubles total =
        (__builtin_convertvector(products, Doubles) + __builtin_convertvector(c_steps, Doubles)) *
        Doubles(__builtin_convertvector(step + 1023, Longs) << 52);
    total = Doubles(Longs(total) & kept);
    // A subnormal total keeps fewer bits, so converting it may round up. That is undone.
    const Floats nearest = __builtin_convertvector(total, Floats);
    const Longs excess = Longs(total) - Longs(__builtin_convertvector(nearest, Doubles));
    const Ints rose = __builtin_convertvector(Longs(UnsignedLongs(excess) >> 63), Ints);
    const Ints is_finite = (Ints(nearest) & 0x7F800000) != 0x7F800000;
    const Ints bits = (Ints(nearest) - (rose & is_finite)) & (-1 << (23 - rule.kept_bits));
    std::memcpy(totals[m], &bits, sizeof bits);
  }
  const Ints non_finite = a.non_finite | b.non_finite | c.non_finite;
  if (has_any(non_finite)) add_non_finite(first, first + block, a_values, b_values, sums, totals);
  std::memcpy(sums, totals, sizeof totals);
}

// 2^exponent of each value, and 0 for a zero. Sets `is_extreme` if a nonzero value's exponent is
// beyond ±most.
[[gnu::always_inline]] inline void take_powers(const float* values, int vectors, int least_exponent,
                                               int most, Floats* powers, Ints& is_extreme) {
  const int least = (least_exponent + 127) << 23;
  for (int i = 0; i < vectors; ++i) {
    Ints bits;
    std::memcpy(&bits, values + 8 * i, sizeof bits);
    const Ints power = bits & 0x7F800000, is_nonzero = (bits & 0x7FFFFFFF) > 0;
    is_extreme |= (power > (127 + most) << 23) | (is_nonzero & (power < (127 - most) << 23));
    powers[i] = Floats((power > least ? power : least) & is_nonzero);
  }
}

// The same as add_block, at three times its speed. Where values are of moderate size, f32 holds
// products and their scaled forms exactly. Otherwise it returns false, and has changed nothing.
KERNVET_ALSO_FOR_AVX2
bool add_moderate_block(const SumRule& rule, int first, const Factors<16>& a, const Factors<8>& b,
                        float (&sums)[16][8]) {
  constexpr int kMostDepth = Factors<8>::kMostDepth, kMostExponent = 49, kMostSteps = 0x78000000;
  constexpr float kLeastPower = 0x1p-98F;
  const int block = rule.block;
  Floats a_powers[2 * kMostDepth], b_powers[kMostDepth], c_powers[16], b_values[kMostDepth],
      totals[16];
  Ints is_extreme{};
  take_powers(a.values[first], 2 * block, least_exponent_of(a.type), kMostExponent, a_powers,
              is_extreme);
  take_powers(b.values[first], block, least_exponent_of(b.type), kMostExponent, b_powers,
              is_extreme);
  take_powers(sums[0], 16, kF32LeastExponent, 2 * kMostExponent, c_powers, is_extreme);
  if (has_any(is_extreme)) return false;
  std::memcpy(b_values, b.values[first], block * sizeof(Floats));
  std::memcpy(totals, sums, sizeof totals);
  constexpr int kRows = 4;  // at a time, to hide the latency of each row's additions
  for (int top = 0; top < 16; top += kRows) {
    Floats largest[kRows], to_steps[kRows];
    Ints products[kRows] = {};
#pragma GCC unroll 4
    for (int m = 0; m < kRows; ++m)
      largest[m] = c_powers[top + m] > kLeastPower ? c_powers[top + m] : kLeastPower;
    for (int k = 0; k < block; ++k) {
#pragma GCC unroll 4
      for (int m = 0; m < kRows; ++m) {
        const Ints power = Ints(a_powers[2 * k + top / 8][top % 8 + m] * b_powers[k]);
        largest[m] = Floats(power > Ints(largest[m]) ? power : Ints(largest[m]));
      }
    }
#pragma GCC unroll 4
    for (int m = 0; m < kRows; ++m)
      to_steps[m] = Floats((254 + rule.aligned_bits - (Ints(largest[m]) >> 23)) << 23);
    for (int k = 0; k < block; ++k) {
#pragma GCC unroll 4
      for (int m = 0; m < kRows; ++m)
        products[m] +=
            __builtin_convertvector(a.values[first + k][top + m] * b_values[k] * to_steps[m], Ints);
    }
#pragma GCC unroll 4
    for (int m = 0; m < kRows; ++m) {
      const Ints is_too_many = (products[m] >= kMostSteps) | (products[m] <= -kMostSteps);
      is_extreme |= is_too_many;
      const Ints total = (products[m] & ~is_too_many) +
                         __builtin_convertvector(totals[top + m] * to_steps[m], Ints);
      const Floats nearest = __builtin_convertvector(total, Floats);
      const Ints back = __builtin_convertvector(nearest, Ints),
                 rose = total < 0 ? back < total : back > total;
      totals[top + m] = Floats((Ints(nearest) + rose) & (-1 << (23 - rule.kept_bits))) *
                        Floats(Ints(largest[m]) - (rule.aligned_bits << 23));
    }
  }
  if (has_any(is_extreme)) return false;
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
                float (&c)[16][8]) {
  for (int first = 0; first < depth; first += rule.block) {
    if (!add_moderate_block(rule, first, a, b, c)) add_block(rule, first, a, b, c);
  }
}

}  // namespace kernvet::cuda::ptx
