// Encodes a row. Each 32-bit lane takes two neighbouring elements, which is how both bf16 inputs
// and FP4 codes are stored, and most of the work is then done once for both, in 16-bit lanes.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "optimized/cpu/ops/quantize/blocks.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "optimized/cpu/ops/quantize/codes_simd.cpp"
#include <hwy/foreach_target.h>

#include "optimized/cpu/blocks/codecs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kernvet::cpu::HWY_NAMESPACE {
namespace {

constexpr Index kStep = 2 * kLanes;  // elements
constexpr Index kCodesAhead = 1024;

struct Neighbours {
  Floats even, odd;
};

template <class Codec>
HWY_INLINE Neighbours read_neighbours(const typename Codec::Stored* from) {
#if HWY_TARGET == HWY_SCALAR
  return {Codec().read(from), Codec().read(from + 1)};
#else
  if constexpr (std::is_same_v<Codec, Bf16Codec>) {
    const Bits words = hn::BitCast(kBits, hn::LoadU(hn::ScalableTag<std::uint16_t>(), from));
    return {hn::BitCast(kFloat, hn::ShiftLeft<16>(words)),
            hn::BitCast(kFloat, hn::And(words, hn::Set(kBits, 0xFFFF0000)))};
  } else {
    const Floats low = Codec().read(from), high = Codec().read(from + kLanes);
    return {hn::ConcatEven(kFloat, high, low), hn::ConcatOdd(kFloat, high, low)};
  }
#endif
}

#if HWY_TARGET == HWY_SCALAR
template <DType kFormat>
HWY_INLINE void write_codes(Neighbours values, bool saturate, std::uint8_t* to) {
  const auto code_of = [&](Floats value) {
    if (std::isnan(hn::GetLane(value))) return minifloat_of(kFormat).nan_code;
    return hn::GetLane(encode(minifloat_of(kFormat), value, saturate));
  };
  if constexpr (kFormat == DType::e2m1) {
    to[0] = code_of(values.even) | code_of(values.odd) << 4;
  } else {
    to[0] = code_of(values.even);
    to[1] = code_of(values.odd);
  }
}
#else
// Adds to each value a power of two so large that the sum's last bit is worth one step of the
// format there, so the FPU does the rounding. The sum's low 16 bits count those steps, less the
// bias that its exponent brings to the code.
HWY_INLINE Bits rounded_beside_anchor(const Minifloat& format, Floats values) {
  const int dropped = 23 - format.fraction_bits, least_exponent = 128 - format.bias;
  const Ints power =
      hn::Max(hn::BitCast(kInt, hn::And(values, splat(kInfinity))), ints(least_exponent << 23));
  const Ints factor = ints(((127 + dropped) << 23) + 0x10000 -
                           ((least_exponent + dropped) << format.fraction_bits));
  return hn::BitCast(kBits, hn::MulAdd(hn::CopySignToAbs(hn::BitCast(kFloat, power), values),
                                       hn::BitCast(kFloat, factor), values));
}

template <DType kFormat>
HWY_INLINE void write_codes(Neighbours values, bool saturate, std::uint8_t* to) {
  constexpr Minifloat kCodes = minifloat_of(kFormat);
  const hn::ScalableTag<std::int16_t> halves;
  const auto each = [&](int value) HWY_ATTR { return hn::Set(halves, value); };
  const auto interleaved = [&](Bits in_low_half, Bits in_high_half) HWY_ATTR {
    return hn::OddEven(hn::BitCast(halves, in_high_half), hn::BitCast(halves, in_low_half));
  };
  const Bits even = rounded_beside_anchor(kCodes, values.even);
  const Bits odd = rounded_beside_anchor(kCodes, values.odd);
  const auto steps = interleaved(even, hn::ShiftLeft<16>(odd));
  const auto top = interleaved(hn::ShiftRight<16>(even), odd);
  const auto exponent = hn::And(top, each(0x7FFF));
  auto codes = hn::Min(hn::ShiftRight<7 - kCodes.fraction_bits>(exponent) + steps,
                       each(saturate ? kCodes.largest_code : kCodes.overflow_code));
  auto sign = hn::And(hn::ShiftRight<15>(top), each(1 << kCodes.sign_shift));
  if constexpr (kCodes.unsigned_zero()) sign = hn::IfThenZeroElse(codes == each(0), sign);
  codes = hn::IfThenElse(exponent > each(0x7F80), each(kCodes.nan_code), hn::Or(codes, sign));
  if constexpr (kFormat == DType::e2m1) {
    const Bits words = hn::BitCast(kBits, codes);
    const Narrow<std::uint8_t> bytes;
    hn::StoreU(hn::TruncateTo(bytes, hn::Or(words, hn::ShiftRight<12>(words))), bytes, to);
  } else {
    const hn::Rebind<std::uint8_t, decltype(halves)> bytes;
    hn::StoreU(hn::DemoteTo(bytes, codes), bytes, to);
  }
}
#endif

// The format is a constant, so that its shifts and limits are too.
template <DType kFormat, class Codec>
HWY_NOINLINE void encode_with(const BlockedRow row, const float* scales, const Encoding how,
                              std::uint8_t* codes) {
  using Stored = typename Codec::Stored;
  constexpr int kPacking = kFormat == DType::e2m1 ? 1 : 0;  // a shift from elements to bytes
  const auto* x = reinterpret_cast<const Stored*>(row.x.data);
  const auto step = [&](const Stored* from, Floats scale, std::uint8_t* to) HWY_ATTR
      __attribute__((always_inline)) {
    const auto [even, odd] = read_neighbours<Codec>(from);
    const bool multiplies = kFormat == DType::e2m1 && how.multiplies;
    write_codes<kFormat>(
        multiplies ? Neighbours{even * scale, odd * scale} : Neighbours{even / scale, odd / scale},
        how.saturate, to);
  };
  const auto whole_step = [&](Index at, Floats scale) HWY_ATTR __attribute__((always_inline)) {
    for (Index line = 0; line < kStep; line += 64 / sizeof(Stored))
      prefetch(x + at + line, row.ahead);
    prefetch(codes + (at >> kPacking), kCodesAhead);
    step(x + at, scale, codes + (at >> kPacking));
  };
  Index first = 0;
  // The short blocks of MX and NVFP4 would spend their time on the general loop's ends.
  if (row.block == 16 || row.block == 32) {
    for (const Index shift = row.block == 16 ? 4 : 5; first < row.n / 32 * 32; first += kStep) {
      Floats scale = splat(scales[first >> shift]);
#if HWY_TARGET != HWY_SCALAR
      if constexpr (kStep > 16)
        scale = hn::ConcatUpperLower(kFloat, splat(scales[(first + 16) >> shift]), scale);
#endif
      whole_step(first, scale);
    }
    scales += first / row.block;
  }
  for (; first < row.n; first += row.block, ++scales) {
    const Index end = first + std::min(row.block, row.n - first);
    const Floats scale = splat(*scales);
    Index at = first;
    for (; at + kStep <= end; at += kStep) whole_step(at, scale);
    if (at == end) continue;
    Stored rest[kStep] = {};
    std::uint8_t their_codes[kStep];
    std::copy(x + at, x + end, rest);
    step(rest, scale, their_codes);
    std::memcpy(codes + (at >> kPacking), their_codes, (end - at) >> kPacking);
  }
}

template <class Codec>
auto encoder_to(DType format) {
  switch (format) {
    case DType::e4m3: return encode_with<DType::e4m3, Codec>;
    case DType::e5m2: return encode_with<DType::e5m2, Codec>;
    case DType::e4m3fnuz: return encode_with<DType::e4m3fnuz, Codec>;
    case DType::e5m2fnuz: return encode_with<DType::e5m2fnuz, Codec>;
    default: return encode_with<DType::e2m1, Codec>;
  }
}

}  // namespace

void encode_row_simd(const BlockedRow& row, const float* scales, Encoding how, const Rows& codes) {
  const auto encoder = row.x.dtype == DType::bf16  ? encoder_to<Bf16Codec>(codes.dtype)
                       : row.x.dtype == DType::f16 ? encoder_to<F16Codec>(codes.dtype)
                                                   : encoder_to<F32Codec>(codes.dtype);
  encoder(row, scales, how, reinterpret_cast<std::uint8_t*>(codes.data));
}

}  // namespace kernvet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernvet::cpu {

HWY_EXPORT(encode_row_simd);

void encode_row(const BlockedRow& row, const float* scales, Encoding how, const Rows& codes) {
  HWY_DYNAMIC_DISPATCH(encode_row_simd)(row, scales, how, codes);
}

}  // namespace kernvet::cpu
#endif
