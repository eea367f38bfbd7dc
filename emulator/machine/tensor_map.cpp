#include "emulator/machine/tensor_map.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

namespace kernvet::cuda::ptx {
namespace {

// u8 u16 u32 s32 u64 s64 f16 f32 f32.ftz f64 bf16 tf32 tf32.ftz
constexpr int kElementBytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2, 4, 4};
constexpr int kFirstRealType = 6;

// Clamps instead of wrapping, so that an invalid value stays invalid.
std::uint8_t as_byte(Word value) { return static_cast<std::uint8_t>(std::min<Word>(value, 255)); }

}  // namespace

TensorMap TensorMap::of_driver(int type, int rank, const void* address, const std::uint64_t* sizes,
                               const std::uint64_t* strides, const Word* box, const Word* steps,
                               int interleave, int swizzle, int fill) {
  TensorMap map{};
  map.address = reinterpret_cast<std::uintptr_t>(address);
  // The driver numbers f64, bf16 and f32.ftz as 8, 9 and 10, and PTX as 9, 10 and 8.
  map.type = as_byte(type == 10 ? 8 : type == 8 || type == 9 ? type + 1 : type);
  map.last_axis = as_byte(rank - 1);
  map.interleave = as_byte(interleave);
  map.swizzle = as_byte(swizzle);
  map.fills_with_nan = as_byte(fill);
  for (int axis = 0; axis < std::min(rank, kMostAxes); ++axis) {
    const bool fits = sizes[axis] <= std::uint64_t{1} << 32;
    map.sizes[axis] = fits ? std::min<std::uint64_t>(sizes[axis], ~Word{0}) : 0;
    if (axis > 0) map.strides[axis - 1] = strides[axis - 1];
    map.box[axis] = box[axis];
    map.steps[axis] = as_byte(steps[axis]);
  }
  return map;
}

std::array<std::byte, TensorMap::kBytes> TensorMap::bytes() const {
  std::array<std::byte, kBytes> all{};
  std::memcpy(all.data(), this, sizeof *this);
  return all;
}

int TensorMap::element_bytes() const { return kElementBytes[type]; }

std::string TensorMap::objection() const {
  if (last_axis >= kMostAxes) return "its rank is not from 1 to 5";
  if (type >= std::size(kElementBytes) || interleave > 2 || swizzle > 3 || fills_with_nan > 1)
    return "an sm_90 does not have its type, interleave, swizzle or fill";
  if (fills_with_nan != 0 && type < kFirstRealType) return "it fills integers with NaN";
  if (address % 16 != 0) return "its tensor does not start on a multiple of 16 bytes";
  for (int axis = 0; axis <= last_axis; ++axis) {
    if (sizes[axis] == 0) return fmt::format("the size of axis {} is not from 1 to 2^32", axis);
    if (box[axis] == 0 || box[axis] > 256)
      return fmt::format("its box is {} along axis {}, not from 1 to 256", box[axis], axis);
    if (steps[axis] == 0 || steps[axis] > 8)
      return fmt::format("the element stride of axis {} is not from 1 to 8", axis);
    if (axis > 0 && (strides[axis - 1] % 16 != 0 || strides[axis - 1] >> 40 != 0)) {
      return fmt::format("the stride of axis {} is {} bytes, not a multiple of 16 below 2^40", axis,
                         strides[axis - 1]);
    }
  }
  const Word row_bytes = box[0] * element_bytes();
  if (interleave == 0 && row_bytes % 16 != 0)
    return fmt::format("a row of its box has {} bytes, not a multiple of 16", row_bytes);
  if (interleave == 0 && swizzle != 0 && row_bytes > swizzle_span())
    return fmt::format("a row of its box has {} bytes, over its swizzle's", row_bytes);
  return "";
}

}  // namespace kernvet::cuda::ptx
