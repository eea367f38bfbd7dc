#include "emulator/machine/tensor_core.h"

#include <vector>

#include "emulator/machine/tensor_sums.h"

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

const MmaOperands& operands_of(const LaneOperands& lanes, int lane) {
  return *static_cast<const MmaOperands*>(lanes[lane]);
}

// sm_90 has no FP8 mma.sync. ptxas widens the low halves of the registers to f16 for one product
// and the high halves for a second, which start from zero, and adds c to their sum in plain f32.
template <int kPerWord>
void multiply(int arch, const LaneOperands& lanes) {
  const MmaOperands& types = operands_of(lanes, 0);
  const bool is_widened = kPerWord == 4 && arch >= 90;
  const auto deal = [&](auto& factors, Cell cell, const Word* words, int i, DType type,
                        const float* values) {
    constexpr int kBits = 32 / kPerWord;
    const Word code = words[i / kPerWord] >> (i % kPerWord * kBits) & ((1 << kBits) - 1);
    const int k = cell.column;
    factors.values[is_widened ? k / 2 % 2 * 16 + k / 4 * 2 + k % 2 : k][cell.row] =
        type == DType::bf16 ? float_of(code << 16) : values[code];
  };
  const float *a_values = values_of(types.a_type), *b_values = values_of(types.b_type);
  Factors<16> a;
  Factors<8> b;
  a.type = is_widened ? DType::f16 : types.a_type;
  b.type = is_widened ? DType::f16 : types.b_type;
  float sums[16][8];
  for (int lane = 0; lane < kWarp; ++lane) {
    const MmaOperands& own = operands_of(lanes, lane);
#pragma GCC unroll 16
    for (int i = 0; i < 4 * kPerWord; ++i)
      deal(a, a_cell(lane, i, kPerWord), own.a, i, types.a_type, a_values);
#pragma GCC unroll 8
    for (int i = 0; i < 2 * kPerWord; ++i)
      deal(b, b_cell(lane, i, kPerWord), own.b, i, types.b_type, b_values);
    for (int i = 0; i < 4; ++i)
      sums[c_cell(lane, i).row][c_cell(lane, i).column] = is_widened ? 0 : own.c[i];
  }
  accumulate(sum_rule(arch, a.type), 8 * kPerWord, a, b, sums);
  for (int lane = 0; lane < kWarp; ++lane) {
    float* c = operands_of(lanes, lane).c;
    for (int i = 0; i < 4; ++i) {
      const float sum = sums[c_cell(lane, i).row][c_cell(lane, i).column];
      c[i] = is_widened ? c[i] + sum : sum;
    }
  }
}

}  // namespace

void multiply_fragments(int arch, const LaneOperands& lanes) {
  (is_fp8(operands_of(lanes, 0).a_type) ? multiply<4> : multiply<2>)(arch, lanes);
}

}  // namespace kernvet::cuda::emulated
