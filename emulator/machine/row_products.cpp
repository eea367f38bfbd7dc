#include "emulator/machine/row_products.h"

#include <cstring>

#include "emulator/machine/encodings.h"
#include "emulator/machine/vectorized.h"

namespace kernvet::cuda::ptx {
namespace {

template <class Code, int kRows, class Decode>
void decode_rows_as(const OperandRow* rows, Factors<kRows>& factors, Decode decode) {
  constexpr int kDepth = sizeof(OperandRow) / sizeof(Code);
  for (int row = 0; row < kRows; ++row) {
    Code codes[kDepth];
    float values[kDepth];
    std::memcpy(codes, rows[row].bytes, sizeof codes);
#pragma omp simd
    for (int k = 0; k < kDepth; ++k) values[k] = float_of(decode(codes[k]));
    for (int k = 0; k < kDepth; ++k) factors.values[Factors<kRows>::place_of(k, row)] = values[k];
  }
}

template <int kRows>
void decode_rows(const OperandRow* rows, Format type, Factors<kRows>& factors) {
  const auto as = [&]<class Code>(Code, auto decode) {
    decode_rows_as<Code>(rows, factors, decode);
  };
  constexpr std::uint8_t kByte = 0;
  constexpr std::uint16_t kHalf = 0;
  factors.type = type;
  switch (type) {
    case Format::f32: return as(Word{}, [](Word code) { return code & 0xFFFFE000; });
    case Format::bf16: return as(kHalf, [](Word code) { return code << 16; });
    case Format::f16: return as(kHalf, [](Word code) { return decoded<kF16Encoding>(code); });
    case Format::e4m3: return as(kByte, [](Word code) { return decoded<kE4m3Encoding>(code); });
    case Format::e5m2: return as(kByte, [](Word code) { return decoded<kE5m2Encoding>(code); });
    case Format::e2m3: return as(kByte, [](Word code) { return decoded<kE2m3Encoding>(code); });
    case Format::e3m2: return as(kByte, [](Word code) { return decoded<kE3m2Encoding>(code); });
    case Format::e2m1:
      return as(kByte, [](Word code) { return decoded<kE2m1Encoding>(code >> 2); });
    case Format::u8: return as(kByte, [](std::uint8_t code) { return bits_of(code); });
    default: return as(std::int8_t{}, [](std::int8_t code) { return bits_of(code); });
  }
}

// Packed rows fill two operands, each with half of their depth.
template <int kRows>
void decode_operand(const OperandRow* rows, Format type, bool is_packed, Factors<kRows>* factors) {
  if (!is_packed) return run_vectorized<decode_rows<kRows>>(rows, type, *factors);
  for (int half = 0; half < 2; ++half) {
    OperandRow spread[kRows];
    for (int row = 0; row < kRows; ++row) {
      for (int k = 0; k < 32; ++k)
        spread[row].bytes[k] = (rows[row].bytes[16 * half + k / 2] >> k % 2 * 4 & 0xF) << 2;
    }
    run_vectorized<decode_rows<kRows>>(spread, type, factors[half]);
  }
}

// A scale of the type e4m3 has no sign.
template <int kRows>
void decode_scales(const Word* codes, const RowTypes& types, float (&scales)[4][kRows]) {
  for (int i = 0; i < (types.is_packed ? 4 : 1); ++i) {
    for (int row = 0; row < kRows; ++row) {
      const Word code = codes[row] >> i * types.scales / 4 * 8 & 0xFF;
      scales[i][row] =
          float_of(types.scale_type == Format::e8m0 ? decoded_e8m0(code)
                                                    : decoded<kE4m3Encoding>(code & 0x7F));
    }
  }
}

}  // namespace

void unpack_chunk(std::uint8_t* chunk, int bits) {
  std::uint8_t packed[16];
  std::memcpy(packed, chunk, sizeof packed);
  for (int i = 0, at = 0; i < 16; ++i, at += bits)
    chunk[i] = (packed[at / 8] | packed[at / 8 + 1] << 8) >> at % 8 & ((1 << bits) - 1);
}

RowProducts::RowProducts(int arch, const RowTypes& types, std::span<const OperandRow> b)
    : types_(types), rule_(sum_rule(arch, types.a_type)), b_(b.size() / 8 * halves()) {
  scales_.type = types.scale_type;
  for (std::size_t group = 0; group < b.size() / 8; ++group)
    decode_operand(&b[8 * group], types.b_type, types.is_packed, &b_[group * halves()]);
}

void RowProducts::take_a(const OperandRow* rows, const Word* scales) {
  decode_operand(rows, types_.a_type, types_.is_packed, a_);
  for (int half = 0; types_.negates && half < halves(); ++half) {
    for (float& value : std::span(a_[half].values, 16 * rule_.block)) value = -value;
  }
  if (types_.scales > 0) decode_scales(scales, types_, scales_.a);
  multiplier_.emplace(rule_, rule_.block, a_[0]);
}

void RowProducts::add_integers(const Factors<8>& b, Sums& sums) const {
  for (int n = 0; n < 8; ++n) {
    for (int m = 0; m < 16; ++m) {
      Index sum = std::bit_cast<std::int32_t>(sums[n][m]);
      for (int k = 0; k < 32; ++k) sum += static_cast<int>(a_[0].at(k, m) * b.at(k, n));
      sums[n][m] = float_of(types_.saturates ? std::clamp<Index>(sum, INT32_MIN, INT32_MAX) : sum);
    }
  }
}

void RowProducts::add_products(int group, const Word* b_scales, Sums& sums) {
  const Factors<8>* b = &b_[group * halves()];
  if (types_.a_type == Format::u8 || types_.a_type == Format::i8) return add_integers(*b, sums);
  if (types_.scales == 0) return multiplier_.value().add_products(*b, sums);
  decode_scales(b_scales, types_, scales_.b);
  types_.is_packed ? add_scaled_groups(a_, b, scales_, sums)
                   : add_scaled_products(a_[0], *b, scales_, sums);
}

}  // namespace kernvet::cuda::ptx
