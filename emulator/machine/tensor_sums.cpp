#include "emulator/machine/tensor_sums.h"

#include <cmath>
#include <cstring>

#include "emulator/machine/encodings.h"
#include "emulator/machine/vectorized.h"

namespace kernvet::cuda::ptx {
namespace {

constexpr int kF32LeastExponent = -126;
constexpr int kZerosExponent = -700;  // so that a zero never sets a sum's alignment

int least_exponent_of(Format type) {
  switch (type) {
    case Format::f16: return 1 - kF16Encoding.bias();
    case Format::e4m3: return 1 - kE4m3Encoding.bias();
    case Format::e5m2: return 1 - kE5m2Encoding.bias();
    case Format::e3m2: return 1 - kE3m2Encoding.bias();
    case Format::e2m3:
    case Format::e2m1: return 0;
    case Format::e8m0: return -127;
    default: return kF32LeastExponent;
  }
}

[[gnu::always_inline]] inline double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<Wide>(exponent + 1023) << 52);
}

[[gnu::always_inline]] inline int exponent_of(float value, int least) {
  const int stored = static_cast<int>(bits_of(value) >> 23 & 0xFF) - 127;
  return value == 0 ? kZerosExponent : std::max(stored, least);
}

// Adds terms to one column of sums. f64 holds each of them exactly, and their total once they are
// aligned. exponent(i, m) and term(i, m) give those of row m.
template <class Exponent, class Term>
[[gnu::always_inline]] inline void add_terms(const SumRule& rule, float (&sums)[16],
                                             Exponent exponent, Term term) {
  int largest[16];
  double plain[16], to_steps[16], steps[16];
  for (int m = 0; m < 16; ++m) largest[m] = exponent_of(sums[m], kF32LeastExponent);
  for (int i = 0; i < rule.block; ++i) {
#pragma omp simd
    for (int m = 0; m < 16; ++m) largest[m] = std::max(largest[m], exponent(i, m));
  }
#pragma omp simd
  for (int m = 0; m < 16; ++m) {
    plain[m] = sums[m];
    to_steps[m] = power_of_two(rule.aligned_bits - largest[m]);
    steps[m] = std::trunc(plain[m] * to_steps[m]);
  }
  for (int i = 0; i < rule.block; ++i) {
#pragma omp simd
    for (int m = 0; m < 16; ++m) {
      const double value = term(i, m);
      plain[m] += value;
      steps[m] += std::trunc(value * to_steps[m]);
    }
  }
#pragma omp simd
  for (int m = 0; m < 16; ++m) {
    const double exact = (steps[m] + 0) * power_of_two(largest[m] - rule.aligned_bits);  // never -0
    const auto total =
        std::bit_cast<double>(std::bit_cast<Wide>(exact) & ~Wide{0} << (52 - rule.kept_bits));
    // A subnormal total keeps fewer bits, so converting it may round up. That is undone.
    const auto nearest = static_cast<float>(total);
    const bool rose = std::abs(nearest) > std::abs(total) && std::isfinite(nearest);
    const Word bits = (bits_of(nearest) - (rose ? 1 : 0)) & kAllLanes << (23 - rule.kept_bits);
    sums[m] = std::isfinite(plain[m]) ? float_of(bits) : static_cast<float>(plain[m]);
  }
}

// Adds the products from k = first on, as many as the rule's block. The first scales apply to all.
void add_block(const SumRule& rule, int first, const Factors<16>& a, const Factors<8>& b,
               const Scales* scales, Sums& sums) {
  const int a_least = least_exponent_of(a.type), b_least = least_exponent_of(b.type);
  for (int n = 0; n < 8; ++n) {
    int shifts[16] = {};
    double factors[16];
    for (int m = 0; m < 16; ++m) {
      factors[m] = scales == nullptr ? 1 : double{scales->a[0][m]} * scales->b[0][n];
      shifts[m] = static_cast<int>(std::bit_cast<Wide>(factors[m]) >> 52 & 0x7FF) - 1023;
      shifts[m] = std::min(shifts[m], 254);  // as of NaN
    }
    add_terms(
        rule, sums[n],
        [&](int k, int m) {
          return exponent_of(a.at(first + k, m), a_least) +
                 exponent_of(b.at(first + k, n), b_least) + shifts[m];
        },
        [&](int k, int m) { return double{a.at(first + k, m)} * b.at(first + k, n) * factors[m]; });
  }
}

void add_groups(const Factors<16>* a, const Factors<8>* b, const Scales& scales, Sums& sums) {
  const int least = least_exponent_of(scales.type);
  for (int n = 0; n < 8; ++n) {
    float totals[4][16] = {}, magnitudes[4][16] = {};
    for (int k = 0; k < 64; ++k) {
#pragma omp simd
      for (int m = 0; m < 16; ++m) {
        const float product = a[k / 32].at(k % 32, m) * b[k / 32].at(k % 32, n);
        totals[k / 16][m] += product;
        magnitudes[k / 16][m] += std::abs(product);
      }
    }
    add_terms(
        {4, 35, 23}, sums[n],
        [&](int i, int m) {
          const int exponent =
              exponent_of(scales.a[i][m], least) + exponent_of(scales.b[i][n], least);
          return magnitudes[i][m] == 0 ? kZerosExponent : exponent;
        },
        [&](int i, int m) { return double{totals[i][m]} * scales.a[i][m] * scales.b[i][n]; });
  }
}

template <int kLanes>
struct Vectors {
  // NOLINTBEGIN(modernize-use-using): GCC drops the attribute of an alias that depends on kLanes
  typedef float Floats [[gnu::vector_size(4 * kLanes), gnu::may_alias]];
  typedef int Ints [[gnu::vector_size(4 * kLanes), gnu::may_alias]];
  // NOLINTEND(modernize-use-using)

  static void raise(Ints& most, const Ints& other) { most = most > other ? most : other; }

  // Gives 2^exponent of each value, and 0 for a zero. Makes `outside` negative if a nonzero value's
  // exponent is beyond ±most.
  static void take_power(const Floats& values, int least, int most, Ints& powers, Ints& outside) {
    const Ints magnitude = Ints(values) & 0x7FFFFFFF, is_nonzero = -magnitude >> 31;
    powers = magnitude & 0x7F800000;
    outside |= (((127 + most) << 23) - powers) | ((powers - ((127 - most) << 23)) & is_nonzero);
    raise(powers, is_nonzero & (least + 127) << 23);
  }
};

// The same as add_block for all blocks, at several times its speed. Where values are of moderate
// size, f32 holds products and their scaled forms exactly. Otherwise it returns false, and has
// changed nothing. A total that cancels to below the least power is a multiple of an earlier step,
// and has so few bits that the step of that power keeps them all.
template <int kLanes, int kBlock>
bool add_moderate(const SumRule& rule, int depth, const Factors<16>& a, const Factors<8>& b,
                  Sums& sums, Multiplier::Powers& powers) {
  using V = Vectors<kLanes>;
  using Floats = typename V::Floats;
  using Ints = typename V::Ints;
  constexpr int kMostExponent = 49, kMostSteps = 0x78000000, kLeastPower = bits_of(0x1p-100F);
  constexpr int kInColumn = 16 / kLanes;
  const auto* a_values = reinterpret_cast<const Floats*>(a.values);
  auto* const a_powers = reinterpret_cast<Ints*>(powers.a.values);
  float* const b_powers = powers.b.values;
  Ints outside{};
  const int a_least = least_exponent_of(a.type), b_least = least_exponent_of(b.type);
  for (int i = 0; i < (powers.has_a ? 0 : depth * kInColumn); ++i)
    V::take_power(a_values[i], a_least, kMostExponent, a_powers[i], outside);
  for (int i = 0; i < depth * 8 / kLanes; ++i) {
    V::take_power(reinterpret_cast<const Floats*>(b.values)[i], b_least, kMostExponent,
                  reinterpret_cast<Ints*>(b_powers)[i], outside);
  }
  const auto* before = reinterpret_cast<const Floats*>(sums);
  for (int i = 0; i < 8 * kInColumn; ++i) {
    Ints power;
    V::take_power(before[i], kF32LeastExponent, 2 * kMostExponent, power, outside);
  }
  const auto is_outside = [&] {
    Wide words[kLanes / 2], all = 0;
    std::memcpy(words, &outside, sizeof words);
#pragma GCC unroll 8
    for (const Wide word : words) all |= word;
    return (all & 0x8000'0000'8000'0000) != 0;
  };
  if (is_outside()) return false;
  powers.has_a = true;

  const int aligned = rule.aligned_bits << 23, kept = -1 << (23 - rule.kept_bits);
  Floats totals[8 * kInColumn];
  for (Index first = 0; first < depth; first += kBlock, before = totals) {
    for (std::size_t i = 0; i < 8 * kInColumn; ++i) {
      const Index of_a = first * kInColumn + i % kInColumn, of_b = 8 * first + 4 * (i / kInColumn);
      const Floats* a_column = a_values + of_a;
      const Ints* a_power = a_powers + of_a;
      const float *b_row = b.values + of_b, *b_power = b_powers + of_b;
      Ints largest = Ints(before[i]) & 0x7F800000, products{}, of_products = Ints{} + kLeastPower;
#pragma GCC unroll 32
      for (int k = 0; k < kBlock; ++k)
        V::raise(of_products,
                 Ints(Floats(a_power[k * kInColumn]) * b_power[Factors<8>::place_of(k, 0)]));
      V::raise(largest, of_products);
      const auto to_steps = Floats((254 << 23) - largest + aligned);
      // Each product is below 2^27 steps, so only sixteen of them can leave no room for more.
      constexpr int kPart = std::min(kBlock, 16);
#pragma GCC unroll 2
      for (int first_k = 0; first_k < kBlock; first_k += kPart) {
        Ints part{};
#pragma GCC unroll 16
        for (int k = first_k; k < first_k + kPart; ++k)
          part += __builtin_convertvector(
              a_column[k * kInColumn] * b_row[Factors<8>::place_of(k, 0)] * to_steps, Ints);
        if constexpr (kBlock >= 16) {
          const Ints room = kMostSteps / (kBlock / kPart) - (part ^ part >> 31);
          outside |= room;
          part &= ~(room >> 31);
        }
        products += part;
      }
      const Ints total = products + __builtin_convertvector(before[i] * to_steps, Ints);
      const Floats nearest = __builtin_convertvector(total, Floats);
      const Ints sign = total >> 31,
                 rose = ((total - __builtin_convertvector(nearest, Ints)) ^ sign) - sign;
      totals[i] = Floats((Ints(nearest) + (rose >> 31)) & kept) * Floats(largest - aligned);
    }
  }
  if (kBlock >= 16 && is_outside()) return false;
#pragma GCC unroll 32
  for (int i = 0; i < 8 * kInColumn; ++i) reinterpret_cast<Floats*>(sums)[i] = totals[i];
  return true;
}

template <int kBlock>
auto widest_add_moderate() {
  return vectorized<add_moderate<4, kBlock>, add_moderate<8, kBlock>, add_moderate<16, kBlock>>();
}

}  // namespace

SumRule sum_rule(int arch, Format operands) {
  const int f16_block = arch >= 90 ? 16 : 8;
  if (is_fp8(operands) || is_fp6_or_fp4(operands))
    return arch >= 100 ? SumRule{32, 25, 23} : SumRule{2 * f16_block, 13, 13};
  return {operands == Format::f32 ? f16_block / 2 : f16_block, arch >= 90 ? 25 : 24, 23};
}

void Multiplier::add_products(const Factors<8>& b, Sums& c) {
  static const std::array by_block{widest_add_moderate<4>(), widest_add_moderate<8>(),
                                   widest_add_moderate<16>(), widest_add_moderate<32>()};
  if (by_block[std::countr_zero<Word>(rule_.block / 4)](rule_, depth_, a_, b, c, powers_)) return;
  for (int first = 0; first < depth_; first += rule_.block)
    run_vectorized<add_block>(rule_, first, a_, b, nullptr, c);
}

void add_scaled_products(const Factors<16>& a, const Factors<8>& b, const Scales& scales, Sums& c) {
  run_vectorized<add_block>(sum_rule(100, Format::e4m3), 0, a, b, &scales, c);
}

void add_scaled_groups(const Factors<16>* a, const Factors<8>* b, const Scales& scales, Sums& c) {
  run_vectorized<add_groups>(a, b, scales, c);
}

}  // namespace kernvet::cuda::ptx
