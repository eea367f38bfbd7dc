// How tensor cores add, to the bit (Khattak and Mikaitis, "Accurate Models of NVIDIA Tensor
// Cores"). A block of exact products and the accumulator are aligned to the largest exponent among
// them, where a product's is the sum of its factors'. Each is truncated, all are added exactly, and
// the total is truncated again.
#pragma once

#include "emulator/ptx/types.h"
#include "support/integers.h"

namespace kernvet::cuda::ptx {

struct SumRule {
  int block;         // products in one sum
  int aligned_bits;  // fraction bits that a term keeps below the largest exponent
  int kept_bits;     // fraction bits of the total
};

// f32 stands for tf32. On sm_90, FP8's rule is that of wgmma, and on sm_100 that of tcgen05.
SumRule sum_rule(int arch, Format operands);

// One operand of a product.
template <int kRows>
struct Factors {
  static constexpr int kMostDepth = 32;

  Format type;  // it decides which values are subnormal
  alignas(64) float values[kMostDepth * kRows];

  // A column of a is a vector. b's values are taken one by one, and so stay as its lanes hold them.
  static constexpr Index place_of(Index k, Index row) {
    return kRows == 16 ? 16 * k + row : k / 4 * 32 + 4 * row + k % 4;
  }
  float at(int k, int row) const { return values[place_of(k, row)]; }
};

using Sums = float[8][16];  // [n][m], aligned to 64 bytes

// Multiplies one operand a, which must outlive it, by any number of operands b.
class Multiplier {
 public:
  // `depth` is a multiple of the rule's block.
  Multiplier(const SumRule& rule, int depth, const Factors<16>& a)
      : rule_(rule), depth_(depth), a_(a) {}

  // c[n][m] += Σ a(k, m) b(k, n), for k below the depth.
  void add_products(const Factors<8>& b, Sums& c);

  struct Powers {  // of two, at or below each factor
    Factors<16> a;
    Factors<8> b;
    bool has_a = false;
  };

 private:
  SumRule rule_;
  int depth_;
  const Factors<16>& a_;
  Powers powers_;
};

// Block scales multiply the products of each sixteen k. These two sums follow MMA-Sim (Xie et al.),
// which was fitted to GPUs.
struct Scales {
  Format type;
  float a[4][16], b[4][8];  // [k / 16][row]
};
// For a depth of 32, where the scales count toward each product's exponent.
void add_scaled_products(const Factors<16>& a, const Factors<8>& b, const Scales& scales, Sums& c);
// For FP4's depth of 64, in two halves. Each sixteen products are one exact term.
void add_scaled_groups(const Factors<16>* a, const Factors<8>* b, const Scales& scales, Sums& c);

}  // namespace kernvet::cuda::ptx
