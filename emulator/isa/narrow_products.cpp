// sm_120's mma.sync on FP8, FP6 and FP4, with or without block scales.
#include <fmt/core.h>

#include "emulator/isa/matrix.h"
#include "emulator/machine/block.h"

namespace kernvet::cuda::ptx {
namespace {

// The operands. Each operand's scales are followed by the byte and the lane that are to give them.
enum NarrowOperand {
  kFirstResult = 0,
  kFirstSum = 4,
  kFirstOfA = 8,
  kFirstOfB = 12,
  kScalesOfA = 14,
  kScalesOfB = 17
};

// Each four lanes share a row. Of a's, a pair of them has the scales of that row and of the eighth
// after it; of b's, one lane has them.
template <int kRows>
struct WarpScales {
  WarpScales(const Step& step, Warp& warp, int first) {
    const Word count = step.as<RowTypes>().scales;
    if (count == 0) return;
    const Word byte = warp.in(step.operands[first + 1])[0],
               giver = warp.in(step.operands[first + 2])[0];
    if (byte > 3 || byte % count != 0 || giver >= kWarp / kRows) {
      throw Fault(Fault::Kind::error,
                  fmt::format("selects the scales of an mma with {{{}, {}}}, which is out of range",
                              byte, giver),
                  warp.thread(0));
    }
    for (int row = 0; row < kRows; ++row) {
      const Word lane = row % 8 * 4 + giver * kRows / 8 + row / 8;
      of_row[row] = warp.in(step.operands[first])[lane] >> 8 * byte;
      undefined[row] = warp.undefined.of(step.operands[first]) & Word{1} << lane;
    }
  }

  Word of_row[kRows] = {};
  Undefined::Lanes undefined[kRows];
};

void run_narrow_product(const Step& step, Warp& warp, Word lanes) {
  require_whole_warp(warp, lanes);
  OperandRow a[16], b[8];
  alignas(64) Sums sums;
  for (int lane = 0; lane < kWarp; ++lane) {
    const auto put = [&](OperandRow* rows, Cell cell, int operand) {
      std::memcpy(rows[cell.row].bytes + cell.column, warp.in(step.operands[operand]) + lane, 4);
    };
    for (int i = 0; i < 4; ++i) {
      put(a, a_cell(lane, 4 * i, 4), kFirstOfA + i);
      if (i < 2) put(b, b_cell(lane, 4 * i, 4), kFirstOfB + i);
      const auto [m, n] = c_cell(lane, i);
      sums[n][m] = float_of(warp.in(step.operands[kFirstSum + i])[lane]);
    }
  }
  RowProducts products(warp.block.grid.gpu.arch, step.as<RowTypes>(), b);
  const WarpScales<16> scales_of_a(step, warp, kScalesOfA);
  const WarpScales<8> scales_of_b(step, warp, kScalesOfB);
  products.take_a(a, scales_of_a.of_row);
  products.add_products(0, scales_of_b.of_row, sums);
  if (warp.undefined.is_any()) pass_on_undefined_sums(step, warp, 2);
  for (int i = 0; i < 4; ++i) {
    for (int lane = 0; lane < kWarp; ++lane) {
      const auto [m, n] = c_cell(lane, i);
      warp.out(step.operands[kFirstResult + i])[lane] = bits_of(sums[n][m]);
      if (const Undefined::Lanes cause = scales_of_a.undefined[m] | scales_of_b.undefined[n];
          cause.mask != 0)
        warp.undefined.set(step.operands[kFirstResult + i], Word{1} << lane,
                           {kAllLanes, cause.source});
    }
  }
  ++warp.block.counts.tensor_core_steps;
}

}  // namespace

void take_block_scales(Decoder& d, RowTypes& types) {
  const int kind = d.take_one_of({"kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"});
  d.require(kind >= 0);
  types.is_packed = kind > 0;
  const int size =
      d.take_one_of({"scale_vec::4X", "block16", "scale_vec::2X", "scale_vec::1X", "block32"});
  types.scales = !types.is_packed ? 1 : size == 0 || size == 1 ? 4 : 2;
}

void decode_narrow_product(Decoder& d) {
  take_sync_aligned(d);
  RowTypes types{};
  d.take("block_scale") ? take_block_scales(d, types) : d.require(d.take("kind::f8f6f4"));
  d.require(d.take(types.is_packed ? "m16n8k64" : "m16n8k32") && d.take("row") && d.take("col") &&
            d.take_type() == kF32);
  for (Format* type : {&types.a_type, &types.b_type}) {
    *type = d.take_type().format;
    d.require(is_fp8(*type) || is_fp6_or_fp4(*type));
  }
  d.require(d.take_type() == kF32);
  std::vector<Operand> results, sources;
  for (const Term& term : d.vector(0, 4)) results.push_back(d.result(term, kF32));
  const auto take = [&](int index, int count, const Type& type) {
    for (const Term& term : d.vector(index, count)) sources.push_back(d.source(term, type));
  };
  take(3, 4, kF32);
  take(1, 4, kB32);
  take(2, 2, kB32);
  if (types.scales > 0) {
    types.scale_type = d.take("ue4m3") ? Format::e4m3 : d.take_type().format;
    for (int index = 4; index < 8; ++index) take(index, 1 + index % 2, kB32);
  }
  emit_for_whole_warp(d, run_narrow_product, results, sources).payload = types;
}

}  // namespace kernvet::cuda::ptx
