#include "optimized/cpu/ops/quantize/fp4.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "optimized/cpu/ops/quantize/fp4_simd.cpp"
#include <hwy/foreach_target.h>

#include "optimized/cpu/blocks/row_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kernvet::cpu::HWY_NAMESPACE {

// A code counts the midpoints that its magnitude has passed. At a tie, the odd codes move on.
void pack_fp4_simd(float* values, Index pairs, const Rows& to) {
  each_vector(0, 2 * pairs, [=](auto v) HWY_ATTR {
    const Floats x = v.read(values), size = hn::Abs(x), one = splat(1);
    Floats code = hn::IfThenElseZero(hn::CopySign(one, x) < splat(0), splat(8));
    for (const float middle : {0.25F, 1.25F, 2.5F, 5.0F})
      code = code + hn::IfThenElseZero(size > splat(middle), one);
    for (const float middle : {0.75F, 1.75F, 3.5F})
      code = code + hn::IfThenElseZero(size >= splat(middle), one);
    v.write(hn::IfThenElse(hn::IsNaN(x), splat(7), code), values);
  });
  auto* bytes = reinterpret_cast<std::uint8_t*>(to.data);
  Index i = 0;
  for (; to.stride == 1 && i + kLanes <= pairs; i += kLanes) {
    const hn::Rebind<std::uint8_t, FloatTag> narrow;
    Floats low, high;
    hn::LoadInterleaved2(kFloat, values + 2 * i, low, high);
    hn::StoreU(hn::DemoteTo(narrow, hn::ConvertTo(kInt, hn::MulAdd(high, splat(16), low))), narrow,
               bytes + i);
  }
  for (; i < pairs; ++i)
    bytes[i * to.stride] = static_cast<std::uint8_t>(values[2 * i] + 16 * values[2 * i + 1]);
}

}  // namespace kernvet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernvet::cpu {

HWY_EXPORT(pack_fp4_simd);

void pack_fp4(float* values, Index pairs, const Rows& to) {
  HWY_DYNAMIC_DISPATCH(pack_fp4_simd)(values, pairs, to);
}

void unpack_fp4(const Rows& from, Index pairs, std::uint8_t* to) {
  static constexpr std::uint8_t kAsE4m3[16] = {0x00, 0x30, 0x38, 0x3C, 0x40, 0x44, 0x48, 0x4C,
                                               0x80, 0xB0, 0xB8, 0xBC, 0xC0, 0xC4, 0xC8, 0xCC};
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(from.data);
  for (Index i = 0, stride = from.stride; i < pairs; ++i) {
    const std::uint8_t byte = bytes[i * stride];
    to[2 * i] = kAsE4m3[byte & 15];
    to[2 * i + 1] = kAsE4m3[byte >> 4];
  }
}

}  // namespace kernvet::cpu
#endif
