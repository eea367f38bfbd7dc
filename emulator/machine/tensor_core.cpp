// Tensor cores truncate their sums, and those of FP8 products keep 13 fraction bits (Khattak and
// Mikaitis, "Accurate Models of NVIDIA Tensor Cores"). This has both effects, not their exact bits.
#include "emulator/machine/tensor_core.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace kernvet::cuda::emulated {
namespace {

const float* values_of(DType dtype) {
  static const auto table = [](DType type, Word codes) {
    std::vector<float> values(codes);
    for (Word code = 0; code < codes; ++code) values[code] = Minifloat::of(type).decode(code);
    return values;
  };
  static const std::vector<float> f16 = table(DType::f16, 1 << 16), e4m3 = table(DType::e4m3, 256),
                                  e5m2 = table(DType::e5m2, 256);
  return (dtype == DType::e4m3 ? e4m3 : dtype == DType::e5m2 ? e5m2 : f16).data();
}

template <int kFractionBits>
float truncated(double value) {
  constexpr std::uint64_t kKept = ~std::uint64_t{0} << (52 - kFractionBits);
  return static_cast<float>(std::bit_cast<double>(std::bit_cast<std::uint64_t>(value) & kKept));
}

template <int kPerWord>
struct Matrices {
  static constexpr int kDepth = 8 * kPerWord;
  float a[16][kDepth], b[kDepth][8], c[16][8];

  explicit Matrices(const LaneOperands& lanes) {
    const auto& types = *static_cast<const MmaOperands*>(lanes[0]);
    const float *a_values = values_of(types.a_type), *b_values = values_of(types.b_type);
    const bool is_bf16 = types.a_type == DType::bf16;
    const auto element = [&](const Word* words, int i, const float* values) {
      constexpr int kBits = 32 / kPerWord;
      const Word code = words[i / kPerWord] >> (i % kPerWord * kBits) & ((1 << kBits) - 1);
      return is_bf16 ? float_of(code << 16) : values[code];
    };
    for (int lane = 0; lane < kWarp; ++lane) {
      const auto& own = *static_cast<const MmaOperands*>(lanes[lane]);
      for (int i = 0; i < 4 * kPerWord; ++i) {
        const Cell cell = a_cell(lane, i, kPerWord);
        a[cell.row][cell.column] = element(own.a, i, a_values);
      }
      for (int i = 0; i < 2 * kPerWord; ++i) {
        const Cell cell = b_cell(lane, i, kPerWord);
        b[cell.column][cell.row] = element(own.b, i, b_values);
      }
      for (int i = 0; i < 4; ++i) c[c_cell(lane, i).row][c_cell(lane, i).column] = own.c[i];
    }
  }

  void hand_back(const LaneOperands& lanes) const {
    for (int lane = 0; lane < kWarp; ++lane) {
      float* own = static_cast<const MmaOperands*>(lanes[lane])->c;
      for (int i = 0; i < 4; ++i) own[i] = c[c_cell(lane, i).row][c_cell(lane, i).column];
    }
  }
};

void multiply_16_bit(const LaneOperands& lanes) {
  Matrices<2> x(lanes);
  for (int m = 0; m < 16; ++m) {
    float sums[8] = {};
#pragma GCC unroll 1
    for (int k = 0; k < 16; ++k) {
      for (int n = 0; n < 8; ++n) sums[n] += x.a[m][k] * x.b[k][n];
    }
    for (int n = 0; n < 8; ++n) x.c[m][n] = truncated<23>(static_cast<double>(x.c[m][n]) + sums[n]);
  }
  x.hand_back(lanes);
}

// Each term is cut to 13 bits below the largest one's exponent.
float fp8_sum(const float (&terms)[17]) {
  float largest = 0, exact = 0;
  for (const float term : terms) {
    largest = std::max(largest, std::abs(term));
    exact += term;
  }
  if (!std::isfinite(exact) || largest < 0x1p-100F) return exact;
  const float step = float_of(bits_of(largest) & 0x7F800000) * 0x1p-13F, per_step = 1 / step;
  int steps = 0;
  for (const float term : terms) steps += static_cast<int>(term * per_step);
  return truncated<13>(static_cast<double>(steps) * step);
}

void multiply_fp8(const LaneOperands& lanes) {
  Matrices<4> x(lanes);
  for (int cell = 0; cell < 16 * 8; ++cell) {
    const int m = cell / 8, n = cell % 8;
    for (const int first : {0, 16}) {
      float terms[17] = {x.c[m][n]};
      for (int k = 0; k < 16; ++k) terms[k + 1] = x.a[m][first + k] * x.b[first + k][n];
      x.c[m][n] = fp8_sum(terms);
    }
  }
  x.hand_back(lanes);
}

}  // namespace

void multiply_fragments(const LaneOperands& lanes) {
  (is_fp8(static_cast<const MmaOperands*>(lanes[0])->a_type) ? multiply_fp8
                                                             : multiply_16_bit)(lanes);
}

}  // namespace kernvet::cuda::emulated
