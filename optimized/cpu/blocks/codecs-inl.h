// How each element type enters and leaves a vector. Included once for each SIMD target.
#if defined(KERNVET_CODECS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNVET_CODECS_INL_H
#undef KERNVET_CODECS_INL_H
#else
#define KERNVET_CODECS_INL_H
#endif

#include <cstring>

#include "optimized/cpu/blocks/minifloat-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kernvet::cpu::HWY_NAMESPACE {

template <class T>
using Narrow = hn::Rebind<T, FloatTag>;

// Each codec moves one vector between f32 lanes and `Stored` elements.
struct F32Codec {
  using Stored = float;
  static Floats read(const Stored* from) { return load(from); }
  static void write(Floats values, Stored* to) { store(values, to); }
};

struct Bf16Codec {
  using Stored = std::uint16_t;
  static Floats read(const Stored* from) {
    const Bits codes = hn::PromoteTo(kBits, hn::LoadU(Narrow<Stored>(), from));
    return hn::BitCast(kFloat, hn::ShiftLeft<16>(codes));
  }
  // Highway 1.0's DemoteTo truncates.
  static void write(Floats values, Stored* to) {
    const Bits bits = hn::BitCast(kBits, values);
    const Bits odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kBits, 1));
    const Bits rounded = hn::ShiftRight<16>(bits + odd + hn::Set(kBits, 0x7FFF));
    const Ints codes = hn::IfThenElse(hn::RebindMask(kInt, hn::IsNaN(values)), ints(0x7FFF),
                                      hn::BitCast(kInt, rounded));
    hn::StoreU(hn::DemoteTo(Narrow<Stored>(), codes), Narrow<Stored>(), to);
  }
};

template <class T>
struct MinifloatCodec {
  using Stored = T;
  Minifloat format;
  bool saturate;
  Floats read(const Stored* from) const {
    return decode(format, hn::PromoteTo(kInt, hn::LoadU(Narrow<Stored>(), from)));
  }
  void write(Floats values, Stored* to) const {
    const Bits codes = hn::BitCast(kBits, encode(format, values, saturate));
    hn::StoreU(hn::TruncateTo(Narrow<Stored>(), codes), Narrow<Stored>(), to);
  }
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
struct F16Codec {
  using Stored = std::uint16_t;
  static Floats read(const Stored* from) {
    const auto codes = hn::LoadU(Narrow<Stored>(), from);
    return hn::PromoteTo(kFloat, hn::BitCast(Narrow<hwy::float16_t>(), codes));
  }
  static void write(Floats values, Stored* to) {
    const auto halves = hn::DemoteTo(Narrow<hwy::float16_t>(), values);
    hn::StoreU(hn::BitCast(Narrow<Stored>(), halves), Narrow<Stored>(), to);
  }
};

// E5M2 is the upper half of an f16.
struct E5m2Reader {
  using Stored = std::uint8_t;
  static Floats read(const Stored* from) {
    const auto codes = hn::PromoteTo(Narrow<std::uint16_t>(), hn::LoadU(Narrow<Stored>(), from));
    return hn::PromoteTo(kFloat, hn::BitCast(Narrow<hwy::float16_t>(), hn::ShiftLeft<8>(codes)));
  }
};

// With a 0 above its exponent, E4M3 is the f16 of 1/256 of its value. NaN alone carries into that
// 0.
struct E4m3Reader {
  using Stored = std::int8_t;
  static Floats read(const Stored* from) { return widened(as_f16(Narrow<std::int16_t>(), from)); }
  // Two vectors, for little more than the price of one.
  static void read_two(const Stored* from, Floats& first, Floats& second) {
    const auto both = as_f16(hn::ScalableTag<std::int16_t>(), from);
    first = widened(hn::LowerHalf(Narrow<std::int16_t>(), both));
    second = widened(hn::UpperHalf(Narrow<std::int16_t>(), both));
  }

 private:
  template <class Tag>
  static hn::Vec<Tag> as_f16(Tag tag, const Stored* from) {
    const auto spread =
        hn::ShiftLeft<7>(hn::PromoteTo(tag, hn::LoadU(hn::Rebind<Stored, Tag>(), from)));
    const auto top_of_exponent = hn::Set(tag, 0x4000);
    const auto codes = hn::AndNot(top_of_exponent, spread);
    return hn::OrAnd(codes, codes + hn::Set(tag, 0x80), top_of_exponent);
  }
  static Floats widened(hn::Vec<Narrow<std::int16_t>> halves) {
    return hn::PromoteTo(kFloat, hn::BitCast(Narrow<hwy::float16_t>(), halves)) * splat(256);
  }
};
#else
struct F16Codec : MinifloatCodec<std::uint16_t> {
  F16Codec() : MinifloatCodec{minifloat_of(DType::f16), false} {}
};
struct E5m2Reader : MinifloatCodec<std::uint8_t> {
  E5m2Reader() : MinifloatCodec{minifloat_of(DType::e5m2), false} {}
};
struct E4m3Reader : MinifloatCodec<std::uint8_t> {
  E4m3Reader() : MinifloatCodec{minifloat_of(DType::e4m3), false} {}
};
#endif

// Two codes to a byte, the first in its low half.
struct E2m1Reader {
  using Stored = std::uint8_t;
  static constexpr float kValues[16] = {0,     0.5,  1,  1.5,  2,  3,  4,  6,
                                        -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6};

  // From the row's code number `at`, which is a multiple of kLanes.
  static Floats read(const Stored* row, Index at) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    const auto eight_codes = [&](Index byte) HWY_ATTR {
      std::uint32_t word = 0;
      std::memcpy(&word, row + (at >> 1) + byte, sizeof(word));
      return hn::Set(kBits, word);
    };
    Bits words = eight_codes(0);
    if constexpr (kLanes == 16) words = hn::ConcatUpperLower(kBits, eight_codes(4), words);
    static constexpr std::uint32_t kShifts[] = {0, 4, 8, 12, 16, 20, 24, 28,
                                                0, 4, 8, 12, 16, 20, 24, 28};
    const Bits codes = words >> hn::LoadU(kBits, kShifts);
    // The instruction ignores an index's upper bits, where IndicesFromVec would want them cleared.
    using Indices = decltype(hn::IndicesFromVec(kFloat, codes));
    const Floats values = hn::TableLookupLanes(load(kValues), Indices{codes.raw});
    // A table of 8 has only the magnitudes.
    return kLanes == 16 ? values
                        : hn::CopySignToAbs(values, hn::BitCast(kFloat, hn::ShiftLeft<28>(codes)));
#else
    float values[kLanes];
    for (Index i = 0; i < kLanes; ++i)
      values[i] = kValues[row[(at + i) / 2] >> (at + i) % 2 * 4 & 15];
    return load(values);
#endif
  }
};

// How many values one stored element holds.
template <class Codec>
inline constexpr Index kValuesIn = std::is_same_v<Codec, E2m1Reader> ? 2 : 1;

// A vector of a row's values, from number `at` on.
template <class Codec>
HWY_INLINE Floats read_at(const Codec& codec, const typename Codec::Stored* row, Index at) {
  if constexpr (kValuesIn<Codec> == 1) {
    return codec.read(row + at);
  } else {
    return codec.read(row, at);
  }
}

struct FlagCodec {
  using Stored = std::uint8_t;
  static Floats read(const Stored* from) {
    return hn::ConvertTo(kFloat, hn::PromoteTo(kInt, hn::LoadU(Narrow<Stored>(), from)));
  }
  static void write(Floats values, Stored* to) {
    const Ints flags = hn::IfThenZeroElse(hn::RebindMask(kInt, values == splat(0)), ints(1));
    hn::StoreU(hn::DemoteTo(Narrow<Stored>(), flags), Narrow<Stored>(), to);
  }
};

}  // namespace kernvet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
