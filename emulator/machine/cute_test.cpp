// The emulator could share a misreading of PTX with the kernels. CuTe's layouts are NVIDIA's own.
#include "emulator/machine/matrix_descriptor.h"
#include "emulator/machine/tensor_core.h"
#include "emulator/runtime/test_kernels.h"

#if __has_include(<cute/tensor.hpp>)
#include <cute/tensor.hpp>

namespace kernvet::cuda::ptx {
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
  // Each lane gives the address of one row, whose elements hold 8 × row + column.
  TestKernel kernel;
  kernel.threads = kWarp;
  kernel.body = fmt::format(
      "mad.lo.u32 %r0, %t, 0x80008, 0x10000; add.u32 %r1, %r0, 0x20002; add.u32 %r2, %r1, "
      "0x20002;"
      "add.u32 %r3, %r2, 0x20002; mad.lo.u32 %r4, %t, 12, %slot; st.shared.v4.u32 [%r4], {0};"
      "bar.sync 0; ldmatrix.sync.aligned.m8n8.x4{1}.shared.b16 {0}, [%r4];"
      "mad.wide.u32 %own, %t, 12, %own; st.global.v4.u32 [%own], {0};",
      "{%r0, %r1, %r2, %r3}", transposed ? ".trans" : "");
  kernel.run();
  for (int lane = 0; lane < kWarp; ++lane) {
    for (int i = 0; i < 8; ++i) {
      const int loaded = kernel.memory[4 * lane + i / 2] >> i % 2 * 16 & 0xFFFF;
      EXPECT_EQ(typename Traits::DstLayout()(lane, 16 * i),
                typename Traits::SrcLayout()(loaded / 8, 16 * (loaded % 8)));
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

// CuTe maps (row, k) to an element of its canonical layout, which is swizzled by its byte address.
template <class Atom>
void expect_operand_layout(bool is_transposed, std::uint64_t swizzle_code) {
  const auto whole = cute::tile_to_shape(Atom(), cute::Shape<cute::_128, cute::_64>());
  const auto plain = whole.layout_b();
  const Word span = swizzle_code == 0 ? 16 : 256 >> swizzle_code;
  // As make_gmma_desc takes them from the layout.
  const int along_rows = plain(is_transposed ? span / 2 : 8, 0), along_k = plain(0, 8);
  const bool rows_lead = is_transposed && swizzle_code != 0;
  const std::uint64_t leading = rows_lead ? along_rows : along_k,
                      stride = rows_lead ? along_k : along_rows;
  const MatrixDescriptor descriptor(swizzle_code << 62 | stride / 8 << 32 | leading / 8 << 16);
  for (int row = 0; row < 128; row += is_transposed ? 8 : 1) {
    for (int k = 0; k < 16; k += is_transposed ? 1 : 8) {
      EXPECT_EQ(is_transposed ? descriptor.chunk_across_rows(2 * row, k)
                              : descriptor.chunk_of_row(row, k / 8),
                whole.layout_a()(2 * plain(row, k)));
    }
  }
}

TEST(OperandLayouts, EqualCuTes) {
  using namespace cute::GMMA;
  using Half = cute::half_t;
  expect_operand_layout<Layout_K_INTER_Atom<Half>>(false, 0);
  expect_operand_layout<Layout_K_SW128_Atom<Half>>(false, 1);
  expect_operand_layout<Layout_K_SW64_Atom<Half>>(false, 2);
  expect_operand_layout<Layout_K_SW32_Atom<Half>>(false, 3);
  expect_operand_layout<Layout_MN_INTER_Atom<Half>>(true, 0);
  expect_operand_layout<Layout_MN_SW128_Atom<Half>>(true, 1);
  expect_operand_layout<Layout_MN_SW64_Atom<Half>>(true, 2);
  expect_operand_layout<Layout_MN_SW32_Atom<Half>>(true, 3);
}

}  // namespace
}  // namespace kernvet::cuda::ptx
#else
TEST(FragmentLayouts, EqualCuTes) { GTEST_SKIP() << "this needs the CUDA and CUTLASS headers"; }
#endif
