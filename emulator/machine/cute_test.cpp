// The emulator could share a misreading of PTX with the kernels. CuTe's layouts are NVIDIA's own.
#include <gtest/gtest.h>

#include "emulator/machine/tensor_core.h"

#if __has_include(<cute/tensor.hpp>)
#include <cute/tensor.hpp>

namespace kernvet::cuda::emulated {
namespace {

// CuTe maps (thread, value) to a column-major index.
template <class Operation>
void expect_mma_layouts(int per_word) {
  using Traits = cute::MMA_Traits<Operation>;
  const auto cell = [](auto layout, int rows, int lane, int i) {
    const int index = layout(lane, i);
    return Cell{index % rows, index / rows};
  };
  for (int lane = 0; lane < kWarp; ++lane) {
    for (int i = 0; i < 4 * per_word; ++i)
      EXPECT_EQ(a_cell(lane, i, per_word), cell(typename Traits::ALayout(), 16, lane, i));
    for (int i = 0; i < 2 * per_word; ++i)
      EXPECT_EQ(b_cell(lane, i, per_word), cell(typename Traits::BLayout(), 8, lane, i));
    for (int i = 0; i < 4; ++i)
      EXPECT_EQ(c_cell(lane, i), cell(typename Traits::CLayout(), 16, lane, i));
  }
}

// Both of CuTe's layouts map (thread, bit) to a bit of the four matrices.
template <class Operation>
void expect_ldmatrix_layout(bool transposed) {
  using Traits = cute::Copy_Traits<Operation>;
  for (int lane = 0; lane < kWarp; ++lane) {
    for (int i = 0; i < 8; ++i) {
      const Cell from = loaded_cell(lane, i, transposed);
      EXPECT_EQ(typename Traits::DstLayout()(lane, 16 * i),
                typename Traits::SrcLayout()(from.row, 16 * from.column));
    }
  }
}

TEST(FragmentLayouts, EqualCuTes) {
  expect_mma_layouts<cute::SM80_16x8x16_F32F16F16F32_TN>(2);
  expect_mma_layouts<cute::SM80_16x8x16_F32BF16BF16F32_TN>(2);
  expect_mma_layouts<cute::SM89_16x8x32_F32E4M3E4M3F32_TN>(4);
  expect_mma_layouts<cute::SM89_16x8x32_F32E5M2E4M3F32_TN>(4);
  expect_ldmatrix_layout<cute::SM75_U32x4_LDSM_N>(false);
  expect_ldmatrix_layout<cute::SM75_U16x8_LDSM_T>(true);
}

}  // namespace
}  // namespace kernvet::cuda::emulated
#else
TEST(FragmentLayouts, EqualCuTes) { GTEST_SKIP() << "this needs the CUDA and CUTLASS headers"; }
#endif
