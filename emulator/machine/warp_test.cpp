// What a warp does as a whole: its turn, its copies, its bank conflicts and its products.
#include <set>

#include "emulator/runtime/test_kernels.h"

namespace kernvet::cuda::ptx {
namespace {

// The lanes' rows start this many bytes apart, and wrap around within the tile.
std::string load_matrices_apart(int bytes) {
  return fmt::format(
      "mul.lo.u32 %r4, %t, {}; and.b32 %r4, %r4, 1023; mov.u32 %r5, tile; add.u32 %r4, %r4, %r5;"
      "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {{%r0, %r1, %r2, %r3}}, [%r4];",
      bytes);
}

// The first two sums of one mma.sync. Every word of a is `word`, and so is the first word of b.
std::vector<float> sums_of(const char* gpu, const char* shape_and_types, Word word,
                           Word second_of_b, float first_sum, float second_sum) {
  TestKernel kernel{
      .body = fmt::format(
          "mov.b32 %r0, {}; mov.b32 %r1, {}; mov.b32 %r2, 0; mov.b32 %r3, 0; mov.b32 %r4, {};"
          "mov.b32 %r5, {}; mma.sync.aligned.{}.f32 {{%r0, %r1, %r2, %r3}}, {{%r4, %r4, %r4, %r4}},"
          "{{%r4, %r5}}, {{%r0, %r1, %r2, %r3}}; st.global.v2.b32 [%base], {{%r0, %r1}};",
          bits_of(first_sum), bits_of(second_sum), word, second_of_b, shape_and_types),
      .threads = 32,
      .gpu = gpu};
  kernel.run();
  EXPECT_EQ(kernel.counts.tensor_core_steps, 1);
  return {float_of(kernel.memory[0]), float_of(kernel.memory[1])};
}

TEST(PtxWarps, RunInTheOrderOfTheSeed) {
  const auto tickets = [](std::uint64_t seed) {
    TestKernel kernel{"atom.shared.add.u32 %r0, [tile], 1; st.global.u32 [%own], %r0;", 256};
    kernel.body = "st.shared.u32 [%slot], 0; bar.sync 0;" + kernel.body;
    kernel.run(seed);
    return kernel.memory;
  };
  EXPECT_EQ(tickets(1), tickets(1));
  EXPECT_EQ(std::set({tickets(1), tickets(2), tickets(3)}).size(), 3);
}

TEST(PtxWarps, StayApartAfterABranchUntilTheyWaitForOneAnother) {
  const auto masks = [](const std::string& then) {
    return results_of("setp.lt.u32 %p0, %t, 8; @%p0 bra on; add.u32 %r1, %t, 1; on:" + then +
                      "activemask.b32 %r0;");
  };
  EXPECT_EQ(masks("")[0], 0xFF);
  EXPECT_EQ(masks("")[8], 0xFFFFFF00);
  EXPECT_THAT(masks("bar.warp.sync -1;"), Each(kAllLanes));
  EXPECT_THAT(masks("bar.sync 0;"), Each(kAllLanes));
}

TEST(PtxWarps, SeeNothingOfTheBlockBefore) {
  // Only block 0 leaves its word unwritten. Under some seeds it runs after other blocks.
  EXPECT_THAT(objection_to("setp.ne.u32 %p0, %b, 0; @%p0 st.shared.u32 [%slot], 1;"
                           "ld.shared.u32 %r0, [%slot]; st.global.u32 [%own], %r0;",
                           32, 64),
              HasSubstr("uninitialized shared memory"));
}

TEST(PtxWarps, FillTheRestOfAShortCopyWithZeros) {
  TestKernel kernel{
      "cp.async.cg.shared.global [tile], [%base], 16, 8; cp.async.wait_all;"
      "ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [tile]; st.global.v4.u32 [%base+16], {%r0, %r1, %r2, "
      "%r3};",
      1};
  kernel.memory = {1, 2, 3, 4, 5, 6, 7, 8};
  kernel.run();
  EXPECT_THAT(kernel.memory, ::testing::ElementsAre(1, 2, 3, 4, 1, 2, 0, 0));
}

TEST(PtxWarps, NeedAlignedCopiesAndMatrices) {
  EXPECT_THAT(objection_to("cp.async.cg.shared.global [tile], [%base+4], 16;", 1),
              HasSubstr("misaligned"));
  EXPECT_EQ(objection_to(load_matrices_apart(16), 32), "");
  EXPECT_THAT(objection_to(load_matrices_apart(8), 32), HasSubstr("misaligned"));
}

TEST(PtxWarps, CountBankConflicts) {
  const auto conflicts = [](const std::string& body) {
    TestKernel kernel{body, 32};
    kernel.run();
    return kernel.counts.bank_conflicts;
  };
  EXPECT_EQ(conflicts("ld.shared.u32 %r0, [%slot];"), 0);
  EXPECT_EQ(conflicts("ld.shared.u32 %r0, [tile];"), 0);
  EXPECT_EQ(conflicts(".shared .b32 wide[1024]; mov.u32 %r1, wide; mad.lo.u32 %r1, %t, 128, %r1;"
                      "ld.shared.u32 %r0, [%r1];"),
            31);
  EXPECT_EQ(conflicts(load_matrices_apart(16)), 0);
  EXPECT_EQ(conflicts(load_matrices_apart(128)), 4 * 7);
}

constexpr const char* kFp8Product = "m16n8k32.row.col.f32.e4m3.e4m3";
constexpr Word kSmallFp8 = 0x01010101;  // four times 2^-9, so the 32 products add up to 2^-13

TEST(PtxWarps, TruncateTensorCoreSums) {
  // Twelve products of 2^-13 by 2^-13 add up to 0.75 of the last bit of 2.5.
  EXPECT_EQ(sums_of("sm_89", "m16n8k16.row.col.f32.f16.f16", 0x08000800, 0x08000000, 2.5F, 0)[0],
            2.5F);
  EXPECT_EQ(sums_of("sm_89", kFp8Product, kSmallFp8, kSmallFp8, 2.5F, 0)[0], 2.5F);
}

TEST(PtxWarps, WidenFp8ProductsOnHopper) {
  // The second sum is a tie, which the last addition rounds to even.
  EXPECT_THAT(sums_of("sm_90", kFp8Product, kSmallFp8, kSmallFp8, 2.5F, 2048 + 0x1p-12F),
              ::testing::ElementsAre(2.5F + 0x1p-13F, 2048 + 0x1p-11F));
}

}  // namespace
}  // namespace kernvet::cuda::ptx
