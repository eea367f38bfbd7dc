// What TMA, Hopper's copy engine, needs to know of a tensor. Ours have four axes of 16-bit
// elements, and are copied in boxes of 64 columns, with the 128-byte swizzle and with zeros
// outside.
#pragma once

#include <array>
#include <cstdint>

namespace kernvet::cuda {

inline constexpr int kPanelColumns = 64;

struct TensorMapRequest {
  // For cuTensorMapEncodeTiled: CU_TENSOR_MAP_DATA_TYPE_UINT16 and CU_TENSOR_MAP_SWIZZLE_128B.
  static constexpr int kType = 1, kSwizzle = 3;
  static constexpr std::array<std::uint32_t, 4> kSteps{1, 1, 1, 1};

  void* data;
  std::array<std::uint64_t, 4> sizes;    // innermost first
  std::array<std::uint64_t, 3> strides;  // in bytes, from the second axis on
  std::uint32_t box_rows;

  std::array<std::uint32_t, 4> box() const { return {kPanelColumns, box_rows, 1, 1}; }
};

struct alignas(64) TensorMap {
  std::array<std::byte, 128> opaque;
};

}  // namespace kernvet::cuda
