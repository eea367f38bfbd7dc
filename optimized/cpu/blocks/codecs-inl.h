// How each element type enters and leaves a vector. Included once for each SIMD target.
#if defined(KERNVET_CODECS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNVET_CODECS_INL_H
#undef KERNVET_CODECS_INL_H
#else
#define KERNVET_CODECS_INL_H
#endif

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
  static Floats read(const Stored* from) {
    const Narrow<std::int16_t> half;
    const auto spread = hn::ShiftLeft<7>(hn::PromoteTo(half, hn::LoadU(Narrow<Stored>(), from)));
    const auto top_of_exponent = hn::Set(half, 0x4000);
    const auto codes = hn::AndNot(top_of_exponent, spread);
    const auto carry = hn::And(codes + hn::Set(half, 0x80), top_of_exponent);
    return hn::PromoteTo(kFloat, hn::BitCast(Narrow<hwy::float16_t>(), hn::Or(codes, carry))) *
           splat(256);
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
