#include "emulator/machine/tensor_core.h"

#include <algorithm>
#include <cstring>

#include "emulator/machine/encodings.h"
#include "emulator/machine/tensor_sums.h"
#include "emulator/machine/vectorized.h"

namespace kernvet::cuda::ptx {
namespace {

// Word q of each four lanes holds the same columns, and each next four lanes have the next row.
// This sorts two registers, with rows 0 to 7 and 8 to 15, into a vector for each q.
void sort_by_quarter(const Word* upper, const Word* lower, Word* __restrict quarters) {
  alignas(64) Word both[2 * kWarp];
  std::memcpy(both, upper, sizeof both / 2);
  std::memcpy(both + kWarp, lower, sizeof both / 2);
#pragma omp simd
  for (int row = 0; row < 16; ++row) {
#pragma GCC unroll 4
    for (int quarter = 0; quarter < 4; ++quarter)
      quarters[16 * quarter + row] = both[4 * row + quarter];
  }
}

// An operand's k-th column is element i of quarter q of word w. Within a block of products their
// order does not matter, so the elements are laid out as suits the vectors.
template <int kPerWord, int kRows, class Decode>
void deal_as(const Word* const* registers, int words, bool is_widened, Factors<kRows>& factors,
             Decode decode) {
  for (int word = 0; word < words; ++word) {
    alignas(64) Word sorted[2 * kWarp];
    if constexpr (kRows == 16)
      sort_by_quarter(registers[2 * word], registers[2 * word + 1], sorted);
    const Word* codes = kRows == 16 ? sorted : registers[word];
#pragma GCC unroll 4
    for (int i = 0; i < kPerWord; ++i) {
      const int place = is_widened ? (i / 2 * words + word) * 2 + i % 2 : word * kPerWord + i;
      float* values = factors.values + 4 * kRows * place;
#pragma omp simd
      for (int j = 0; j < 4 * kRows; ++j)
        values[j] = float_of(decode(codes[j] >> i * 32 / kPerWord));
    }
  }
}

// Moves the elements of a's registers, or b's, to their cells.
template <int kRows>
void deal(const Word* const* registers, int words, Format type, bool is_widened,
          Factors<kRows>& factors) {
  factors.type = is_widened ? Format::f16 : type;
  switch (type) {
    case Format::f32:
      return deal_as<1>(registers, words, false, factors,
                        [](Word bits) { return bits & 0xFFFFE000; });
    case Format::bf16:
      return deal_as<2>(registers, words, false, factors, [](Word bits) { return bits << 16; });
    case Format::f16:
      return deal_as<2>(registers, words, false, factors,
                        [](Word bits) { return decoded<kF16Encoding>(bits); });
    case Format::e4m3:
      return deal_as<4>(registers, words, is_widened, factors,
                        [](Word bits) { return decoded<kE4m3Encoding>(bits); });
    default:
      return deal_as<4>(registers, words, is_widened, factors,
                        [](Word bits) { return decoded<kE5m2Encoding>(bits); });
  }
}

// Register i has the columns 2q + i % 2 of the rows from 8 × (i / 2) on.
void take_sums(const Columns& columns, Sums& sums) {
#pragma GCC unroll 2
  for (int parity = 0; parity < 2; ++parity) {
    alignas(64) Word quarters[2 * kWarp];
    sort_by_quarter(columns.before[parity], columns.before[2 + parity], quarters);
#pragma GCC unroll 4
    for (int quarter = 0; quarter < 4; ++quarter)
      std::memcpy(sums[2 * quarter + parity], quarters + 16 * quarter, sizeof sums[0]);
  }
}

void give_sums(const Sums& sums, const Columns& columns) {
#pragma GCC unroll 2
  for (int parity = 0; parity < 2; ++parity) {
    alignas(64) float lanes[2 * kWarp];
#pragma omp simd
    for (int row = 0; row < 16; ++row) {
#pragma GCC unroll 4
      for (int quarter = 0; quarter < 4; ++quarter)
        lanes[4 * row + quarter] = sums[2 * quarter + parity][row];
    }
    std::memcpy(columns.after[parity], lanes, sizeof lanes / 2);
    std::memcpy(columns.after[2 + parity], lanes + kWarp, sizeof lanes / 2);
  }
}

// sm_90 and sm_100 have no FP8 mma.sync. ptxas widens the low halves of the registers to f16 for
// one product and the high halves for a second, which start from zero, and adds c to their sum in
// plain f32.
void multiply_reals(int arch, const Fragments& own, std::span<const Columns> groups) {
  const bool is_widened = is_fp8(own.a_type) && (arch == 90 || arch == 100) && !own.is_wgmma;
  const int depth = (is_fp8(own.a_type) ? 16 : own.a_type == Format::f32 ? 4 : 8) * own.b_words;
  Factors<16> a;
  run_vectorized<deal<16>>(own.a, own.b_words, own.a_type, is_widened, a);
  SumRule rule = sum_rule(arch, a.type);
  rule.block = std::min(rule.block, is_widened ? depth / 2 : depth);
  Multiplier multiplier(rule, depth, a);
  for (const Columns& columns : groups) {
    Factors<8> b;
    run_vectorized<deal<8>>(columns.b, own.b_words, own.b_type, is_widened, b);
    alignas(64) Sums sums;
    run_vectorized<take_sums>(columns, sums);
    if (is_widened) {
      alignas(64) Sums products = {};
      multiplier.add_products(b, products);
      for (int n = 0; n < 8; ++n) {
        for (int m = 0; m < 16; ++m) sums[n][m] += products[n][m];
      }
    } else {
      multiplier.add_products(b, sums);
    }
    run_vectorized<give_sums>(sums, columns);
  }
}

void multiply_integers(const Fragments& own, const Columns& columns) {
  int a[16][32], b[8][32];
  Word sums[4][kWarp];
  for (int lane = 0; lane < kWarp; ++lane) {
    const auto element = [&](const Word* const* registers, int i, Format type) -> int {
      const Word bits = registers[i / 4][lane] >> i % 4 * 8 & 0xFF;
      return static_cast<int>(bits) - (type == Format::i8 && bits >= 128 ? 256 : 0);
    };
    for (int i = 0; i < 8 * own.b_words; ++i)
      a[a_cell(lane, i, 4).row][a_cell(lane, i, 4).column] = element(own.a, i, own.a_type);
    for (int i = 0; i < 4 * own.b_words; ++i)
      b[b_cell(lane, i, 4).row][b_cell(lane, i, 4).column] = element(columns.b, i, own.b_type);
  }
  for (int lane = 0; lane < kWarp; ++lane) {
    for (int i = 0; i < 4; ++i) {
      const auto [m, n] = c_cell(lane, i);
      Index sum = std::bit_cast<int>(columns.before[i][lane]);
      for (int k = 0; k < 16 * own.b_words; ++k) sum += a[m][k] * b[n][k];
      sums[i][lane] = own.saturates ? std::clamp<Index>(sum, INT32_MIN, INT32_MAX) : sum;
    }
  }
  for (int i = 0; i < 4; ++i) std::ranges::copy(sums[i], columns.after[i]);
}

}  // namespace

void multiply_fragments(int arch, const Fragments& fragments, std::span<const Columns> groups) {
  if (fragments.a_type != Format::u8 && fragments.a_type != Format::i8)
    return multiply_reals(arch, fragments, groups);
  for (const Columns& columns : groups) multiply_integers(fragments, columns);
}

}  // namespace kernvet::cuda::ptx
