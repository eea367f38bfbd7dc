#include "emulator/machine/tensor_core.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "emulator/machine/encodings.h"
#include "emulator/machine/tensor_sums.h"

namespace kernvet::cuda::ptx {
namespace {

// The value of every code. A NaN keeps its sign.
template <Encoding kEncoding>
std::vector<float> table_of() {
  std::vector<float> values(2 << kEncoding.sign_shift());
  for (Word code = 0; code < values.size(); ++code) {
    const float value = float_of(decoded<kEncoding>(code));
    values[code] =
        std::isnan(value) ? float_of(code >> kEncoding.sign_shift() << 31 | 0x7FC00000) : value;
  }
  return values;
}

const float* values_of(Format format) {
  static const std::vector<float> f16 = table_of<kF16Encoding>(), e4m3 = table_of<kE4m3Encoding>(),
                                  e5m2 = table_of<kE5m2Encoding>();
  return (format == Format::e4m3 ? e4m3 : format == Format::e5m2 ? e5m2 : f16).data();
}

// Moves the elements of a's registers, or b's, to their cells.
template <int kPerWord, int kRows>
void deal(const Word* const* registers, int words, Format type, bool is_widened,
          Factors<kRows>& factors) {
  constexpr int kBits = 32 / kPerWord;
  constexpr Word kTf32Bits = 0xFFFFE000;
  const float* values = values_of(type);
  const int half_depth = words * kPerWord * (kRows == 16 ? 1 : 2);
  factors.type = is_widened ? Format::f16 : type;
  const auto deal_as = [&](auto value_of) {
    for (int i = 0; i < words * kPerWord; ++i) {
      for (int quarter = 0; quarter < 4; ++quarter) {
        // Every fourth lane holds the next row of the same column.
        const auto [row, k] = (kRows == 16 ? a_cell : b_cell)(quarter, i, kPerWord);
        float* column = factors.values[is_widened ? k / 2 % 2 * half_depth + k / 4 * 2 + k % 2 : k];
        const Word* lanes = registers[i / kPerWord] + quarter;
#pragma GCC unroll 8
        for (int step = 0; step < 8; ++step)
          column[row + step] = value_of(lanes[4 * step] >> (i % kPerWord * kBits));
      }
    }
  };
  if constexpr (kPerWord == 1) {
    deal_as([](Word bits) { return float_of(bits & kTf32Bits); });
  } else if (type == Format::bf16) {
    deal_as([](Word bits) { return float_of(bits << 16); });
  } else {
    deal_as([&](Word bits) { return values[bits & ((1 << kBits) - 1)]; });
  }
}

// sm_90 has no FP8 mma.sync. ptxas widens the low halves of the registers to f16 for one product
// and the high halves for a second, which start from zero, and adds c to their sum in plain f32.
template <int kPerWord>
void multiply(int arch, Fragments& own) {
  const bool is_widened = kPerWord == 4 && arch >= 90 && !own.is_wgmma;
  Factors<16> a;
  Factors<8> b;
  deal<kPerWord>(own.a, 2 * own.b_words, own.a_type, is_widened, a);
  deal<kPerWord>(own.b, own.b_words, own.b_type, is_widened, b);
  float sums[16][8];
  const auto each_sum = [&](auto visit) {
    for (int i = 0; i < 4; ++i) {
      // c_cell(lane, i) is 2 × lane cells after lane 0's.
      float* first = &sums[0][0] + 8 * c_cell(0, i).row + c_cell(0, i).column;
#pragma GCC unroll 32
      for (int lane = 0; lane < kWarp; ++lane) visit(first[2 * lane], own.c[i][lane]);
    }
  };
  each_sum([&](float& sum, float c) { sum = is_widened ? 0 : c; });
  const int depth = 4 * kPerWord * own.b_words;
  SumRule rule = sum_rule(arch, a.type);
  rule.block = std::min(rule.block, is_widened ? depth / 2 : depth);
  accumulate(rule, depth, a, b, sums);
  each_sum([&](float sum, float& c) { c = is_widened ? c + sum : sum; });
}

void multiply_integers(Fragments& own) {
  int a[16][32], b[8][32];
  for (int lane = 0; lane < kWarp; ++lane) {
    const auto element = [&](const Word* const* registers, int i, Format type) -> int {
      const Word bits = registers[i / 4][lane] >> i % 4 * 8 & 0xFF;
      return static_cast<int>(bits) - (type == Format::i8 && bits >= 128 ? 256 : 0);
    };
    for (int i = 0; i < 8 * own.b_words; ++i)
      a[a_cell(lane, i, 4).row][a_cell(lane, i, 4).column] = element(own.a, i, own.a_type);
    for (int i = 0; i < 4 * own.b_words; ++i)
      b[b_cell(lane, i, 4).row][b_cell(lane, i, 4).column] = element(own.b, i, own.b_type);
  }
  for (int lane = 0; lane < kWarp; ++lane) {
    for (int i = 0; i < 4; ++i) {
      const auto [m, n] = c_cell(lane, i);
      Index sum = std::bit_cast<int>(own.c[i][lane]);
      for (int k = 0; k < 16 * own.b_words; ++k) sum += a[m][k] * b[n][k];
      own.c[i][lane] = float_of(own.saturates ? std::clamp<Index>(sum, INT32_MIN, INT32_MAX) : sum);
    }
  }
}

}  // namespace

void multiply_fragments(int arch, Fragments& fragments) {
  const Format type = fragments.a_type;
  if (type == Format::u8 || type == Format::i8) return multiply_integers(fragments);
  (is_fp8(type) ? multiply<4> : type == Format::f32 ? multiply<1> : multiply<2>)(arch, fragments);
}

}  // namespace kernvet::cuda::ptx
