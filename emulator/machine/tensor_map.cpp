#include "emulator/machine/tensor_map.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "emulator/machine/address.h"
#include "emulator/machine/fault.h"

namespace kernvet::cuda::ptx {
namespace {

// By the type's code. Blackwell's last three are 4 bits, and then 4 and 6 bits with padding.
constexpr std::pair<const char*, int> kElements[] = {
    {"", 8},     {"", 16},    {"u32", 32}, {"s32", 32}, {"u64", 64},  {"s64", 64},
    {"f16", 16}, {"f32", 32}, {"f32", 32}, {"f64", 64}, {"bf16", 16}, {"", 32},
    {"", 32},    {"", 4},     {"", 4},     {"", 6}};
constexpr int kFirstRealType = 6, kFirstNarrowType = 13;

// Clamps instead of wrapping, so that an invalid value stays invalid.
std::uint8_t as_byte(Word value) { return static_cast<std::uint8_t>(std::min<Word>(value, 255)); }

// NVIDIA does not document this. It is where ptxas has tensormap.replace put each field.
struct PackedMap {
  static constexpr Word kMarked = 0x6B76746D;
  static constexpr int kTf32Shift = 4, kNarrowShift = 2;  // from a format to its type's code

  Address address;
  Word is_im2col : 1, : 3, last_axis : 3, format : 4, interleave : 2, swizzle : 2,
      fills_with_nan : 1, is_tf32 : 1, : 2, atomicity : 2, : 11;
  Word strides[4], tops_of_strides;  // in sixteens of bytes, with four more bits each
  Word last_indices[5];
  Word steps_less_one : 24, first_box_less_one : 8;  // a step has three bits
  std::uint8_t boxes_less_one[4];
  Word unused[13];
  // A GPU would cut an invalid value to fit. We note it here, so that a copy can refuse the map.
  Word mark;
  std::uint8_t stride_remainders[4];
  std::uint8_t invalid_sizes, invalid_boxes, invalid_steps, is_invalid_rank;  // masks of axes
};
static_assert(sizeof(PackedMap) == TensorMap::kBytes);
constexpr std::uint8_t kStrideTooLarge = 16;  // among the remainders

}  // namespace

TensorMap TensorMap::of_bytes(const Bytes& bytes) {
  PackedMap own;
  std::memcpy(&own, bytes.data(), kBytes);
  if (own.is_im2col != 0) throw Lacking("im2col tensor maps");
  const bool is_marked = own.mark == PackedMap::kMarked;
  TensorMap map{.address = own.address};
  map.last_axis = is_marked && own.is_invalid_rank != 0 ? kMostAxes : own.last_axis;
  map.type = own.format;
  if (own.format + PackedMap::kNarrowShift >= kFirstNarrowType) map.type += PackedMap::kNarrowShift;
  if (own.is_tf32 != 0 && (own.format == 7 || own.format == 8)) map.type += PackedMap::kTf32Shift;
  map.interleave = own.interleave;
  map.swizzle = own.swizzle;
  map.fills_with_nan = own.fills_with_nan;
  map.atomicity = own.atomicity;
  for (int axis = 0; axis < kMostAxes; ++axis) {
    const auto unless = [&](std::uint8_t invalid, Word less_one) {
      return is_marked && (invalid >> axis & 1) != 0 ? 0 : std::max(less_one, less_one + 1);
    };
    map.sizes[axis] = unless(own.invalid_sizes, own.last_indices[axis]);
    map.box[axis] = unless(own.invalid_boxes,
                           axis == 0 ? own.first_box_less_one : own.boxes_less_one[axis - 1]);
    map.steps[axis] = unless(own.invalid_steps, own.steps_less_one >> 3 * axis & 7);
  }
  for (int i = 0; i < kMostAxes - 1; ++i) {
    const Wide remainder = is_marked ? own.stride_remainders[i] : 0;
    map.strides[i] = (own.strides[i] | Wide{own.tops_of_strides >> 4 * i & 15} << 32) * 16 +
                     remainder % 16 + (remainder / kStrideTooLarge << 40);
  }
  return map;
}

TensorMap::Bytes TensorMap::bytes() const {
  PackedMap own;
  std::memset(&own, 0, sizeof own);
  own.address = address;
  own.last_axis = last_axis;
  own.format = type - (is_tf32()                  ? PackedMap::kTf32Shift
                       : type >= kFirstNarrowType ? PackedMap::kNarrowShift
                                                  : 0);
  own.is_tf32 = is_tf32();
  own.interleave = interleave;
  own.swizzle = swizzle;
  own.fills_with_nan = fills_with_nan;
  own.atomicity = atomicity;
  own.mark = PackedMap::kMarked;
  own.is_invalid_rank = last_axis >= kMostAxes;
  for (int axis = 0; axis < kMostAxes; ++axis) {
    own.last_indices[axis] = sizes[axis] - 1;
    if (axis == 0) own.first_box_less_one = box[0] - 1;
    if (axis > 0) own.boxes_less_one[axis - 1] = box[axis] - 1;
    own.steps_less_one |= ((steps[axis] - 1) & 7) << 3 * axis;
    own.invalid_sizes |= (sizes[axis] == 0 ? 1 : 0) << axis;
    own.invalid_boxes |= (box[axis] == 0 || box[axis] > 256 ? 1 : 0) << axis;
    own.invalid_steps |= (steps[axis] == 0 || steps[axis] > 8 ? 1 : 0) << axis;
  }
  for (int i = 0; i < kMostAxes - 1; ++i) {
    own.strides[i] = strides[i] / 16;
    own.tops_of_strides |= (strides[i] >> 36 & 15) << 4 * i;
    own.stride_remainders[i] = strides[i] % 16 + (strides[i] >> 40 != 0 ? kStrideTooLarge : 0);
  }
  Bytes all;
  std::memcpy(all.data(), &own, kBytes);
  return all;
}

TensorMap TensorMap::of_driver(int type, int rank, const void* address, const std::uint64_t* sizes,
                               const std::uint64_t* strides, const Word* box, const Word* steps,
                               int interleave, int swizzle, int fill) {
  TensorMap map{};
  map.address = reinterpret_cast<std::uintptr_t>(address);
  // The driver numbers f64, bf16 and f32.ftz as 8, 9 and 10, and PTX as 9, 10 and 8.
  map.type = as_byte(type == 10 ? 8 : type == 8 || type == 9 ? type + 1 : type);
  map.last_axis = as_byte(rank - 1);
  map.interleave = as_byte(interleave);
  // The driver's last three swizzles are that of 128 bytes, in larger pieces.
  map.swizzle = as_byte(std::min<Word>(swizzle, 3));
  map.atomicity = as_byte(swizzle - map.swizzle);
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

Index TensorMap::global_bytes_of(Index elements) const {
  return elements * kElements[type].second / 8;
}

const Type* TensorMap::type_of_sums() const { return type_named(kElements[type].first); }

std::string TensorMap::objection(int arch) const {
  if (last_axis >= kMostAxes) return "its rank is not from 1 to 5";
  const bool is_blackwell = arch >= 100;
  if (type >= (is_blackwell ? std::size(kElements) : kFirstNarrowType) || interleave > 2 ||
      swizzle > 3 || atomicity > (is_blackwell && swizzle == 3 ? 3 : 0) || fills_with_nan > 1)
    return fmt::format("an sm_{} does not have its type, interleave, swizzle or fill", arch);
  if (fills_with_nan != 0 && (type < kFirstRealType || type >= kFirstNarrowType))
    return "it fills integers with NaN";
  if (is_padded() && (box[0] != 128 || sizes[0] % 128 != 0 || address % 32 != 0))
    return "a padded type needs a box of 128, rows of a multiple of that, and an alignment of 32";
  if (address % 16 != 0) return "its tensor does not start on a multiple of 16 bytes";
  for (int axis = 0; axis <= last_axis; ++axis) {
    if (sizes[axis] == 0) return fmt::format("the size of axis {} is not from 1 to 2^32", axis);
    if (box[axis] == 0 || box[axis] > 256)
      return fmt::format("its box along axis {} is not from 1 to 256", axis);
    if (steps[axis] == 0 || steps[axis] > 8)
      return fmt::format("the element stride of axis {} is not from 1 to 8", axis);
    if (axis > 0 && (strides[axis - 1] % 16 != 0 || strides[axis - 1] >> 40 != 0)) {
      return fmt::format("the stride of axis {} is {} bytes, not a multiple of 16 below 2^40", axis,
                         strides[axis - 1]);
    }
  }
  const Index row_bytes = shared_bytes_of(box[0]);
  if (interleave == 0 && row_bytes % 16 != 0)
    return fmt::format("a row of its box has {} bytes, not a multiple of 16", row_bytes);
  if (interleave == 0 && swizzle != 0 && row_bytes > swizzle_span())
    return fmt::format("a row of its box has {} bytes, over its swizzle's", row_bytes);
  return "";
}

}  // namespace kernvet::cuda::ptx
