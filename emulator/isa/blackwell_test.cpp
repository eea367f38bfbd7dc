// Blackwell's instructions, and that each missing wait for tensor memory is a finding. Whether the
// products' layouts are those of a GPU shows in python/tests/test_blackwell.py, on others' code.
#include "emulator/runtime/test_kernels.h"

namespace kernvet::cuda::ptx {
namespace {

using ::testing::StartsWith;

const char* const kFreeColumns = "@%p2 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %at, 32;";

// Eight warps, with 32 columns at %at, and their own lanes of those at %mine. Thread 0 has %p0,
// warp 0 has %p2, and the second warpgroup has %p3. `big` holds ones in f16, and %d1 describes it.
TestKernel with_columns(const std::string& body) {
  return {
      .body =
          ".shared .align 1024 .b8 big[4096]; .shared .align 8 .b8 gates[16]; .reg .b32 %at, %mine;"
          "setp.eq.u32 %p0, %t, 0; setp.lt.u32 %p2, %t, 32; setp.ge.u32 %p3, %t, 128;"
          "@%p2 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [tile], 32;"
          "@%p0 mbarrier.init.shared.b64 [gates], 1; mov.u32 %r1, big; shr.u32 %r2, %r1, 4;"
          "cvt.u64.u32 %d1, %r2; or.b64 %d1, %d1, 0x401000080000; mad.lo.u32 %r1, %t, 16, %r1;"
          "mov.u32 %r2, 0x3C003C00; st.shared.v4.u32 [%r1], {%r2, %r2, %r2, %r2};"
          "fence.proxy.async; bar.sync 0; ld.shared.u32 %at, [tile]; and.b32 %r1, %t, 96;"
          "mad.lo.u32 %mine, %r1, 65536, %at;" +
          body + "bar.sync 0;" + kFreeColumns,
      .threads = 256,
      .gpu = "sm_100"};
}

std::string finding_with_columns(const std::string& body) {
  return objection_to(with_columns(body));
}

const char* const kStoreThreads = "@%p3 tcgen05.st.sync.aligned.32x32b.x1.b32 [%mine], {%t};";
const char* const kWaitForStores = "tcgen05.wait::st.sync.aligned;";
const char* const kLoadColumn = "@!%p3 tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r0}, [%mine];";
const char* const kUseLoaded = "@!%p3 st.global.u32 [%own], %r0;";

TEST(TensorMemory, AStoreNeedsItsWaitAndABarrier) {
  const std::string body =
      std::string(kStoreThreads) + kWaitForStores + "bar.sync 0;" + kLoadColumn + kUseLoaded;
  TestKernel kernel = with_columns(body);
  kernel.run();
  EXPECT_EQ(kernel.memory[77], 128 + 77);
  EXPECT_THAT(finding_with_columns(replaced(body, kWaitForStores)),
              HasSubstr("no tcgen05.wait::st"));
  EXPECT_NE(with_columns(replaced(body, "bar.sync 0;")).objection(), "");
}

TEST(TensorMemory, ALoadEndsAtItsWaitOrWhenItsValueIsStored) {
  const auto with = [](const std::string& after_load) {
    return finding_with_columns(std::string(kStoreThreads) + kWaitForStores + "bar.sync 0;" +
                                kLoadColumn + after_load + "bar.sync 0;" + kStoreThreads +
                                kWaitForStores);
  };
  EXPECT_EQ(with("tcgen05.wait::ld.sync.aligned;"), "");
  EXPECT_EQ(with(std::string("add.u32 %r0, %r0, 1;") + kUseLoaded), "");
  EXPECT_THAT(with("add.u32 %r0, %r0, 1;"), HasSubstr("no tcgen05.wait::ld"));
  EXPECT_THAT(with(kWaitForStores), HasSubstr("no tcgen05.wait::ld"));
}

TEST(TensorMemory, StartsUndefinedAndHasBounds) {
  EXPECT_THAT(finding_with_columns(std::string(kLoadColumn) + kUseLoaded),
              HasSubstr("uninitialized tensor memory"));
  EXPECT_THAT(finding_with_columns(replaced(kLoadColumn, "%mine", "%mine+32")),
              HasSubstr("not allocated"));
  EXPECT_THAT(finding_with_columns(replaced(kLoadColumn, "%mine", "%at")),
              HasSubstr("its warp reaches only"));
  // Another block of the multiprocessor may have the first columns.
  EXPECT_THAT(finding_with_columns("and.b32 %mine, %mine, 0x600000;" + std::string(kLoadColumn)),
              HasSubstr("not allocated"));
}

TEST(TensorMemory, MustBeFreedOnceAfterItsLastUse) {
  TestKernel kernel = with_columns("");
  kernel.body = replaced(kernel.body, kFreeColumns);
  EXPECT_THAT(objection_to(kernel), AllOf(StartsWith("memory"), HasSubstr("no tcgen05.dealloc")));
  EXPECT_THAT(finding_with_columns(kFreeColumns), HasSubstr("not allocated"));
  EXPECT_THAT(finding_with_columns(kStoreThreads), AllOf(StartsWith("race"), HasSubstr("frees")));
  const std::string more =
      "@%p2 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [tile+4], 32;";
  EXPECT_THAT(finding_with_columns("again:" + more + "@%p2 bra again;"),
              AllOf(StartsWith("hang"), HasSubstr("32 columns")));
  EXPECT_THAT(finding_with_columns(replaced(more, "], 32", "], 64")),
              HasSubstr("after it allocated fewer"));
  EXPECT_THAT(
      finding_with_columns("tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;" + more),
      HasSubstr("gave up"));
}

// 128 × 8 sums in f32.
std::string product_of_ones(bool adds) {
  return fmt::format("@%p0 tcgen05.mma.cta_group::1.kind::f16 [%at], %d1, %d1, 0x8020010, {:d};",
                     adds);
}

TEST(TensorProducts, EndAtTheWaitForTheirCommit) {
  const std::string commit = "@%p0 tcgen05.commit.cta_group::1.mbarrier::arrive::one.b64 [gates];";
  const std::string body = product_of_ones(false) + product_of_ones(true) + commit + "/*running*/" +
                           wait_for("gates", 0) + kLoadColumn + kUseLoaded;
  TestKernel kernel = with_columns(body);
  kernel.run();
  EXPECT_EQ(float_of(kernel.memory[100]), 32);
  const std::string no_wait = "no wait on the mbarrier of a tcgen05.commit";
  EXPECT_THAT(finding_with_columns(replaced(body, wait_for("gates", 0), "bar.sync 0;")),
              HasSubstr(no_wait));
  EXPECT_THAT(
      finding_with_columns(replaced(body, "/*running*/", product_of_ones(true) + "bar.sync 0;")),
      HasSubstr(no_wait));
  EXPECT_THAT(finding_with_columns(replaced(body, "/*running*/", "@%p0 st.shared.u32 [big], 0;")),
              HasSubstr("may still be reading"));
  EXPECT_THAT(finding_with_columns(replaced(body, product_of_ones(false))),
              HasSubstr("uninitialized tensor memory"));
  EXPECT_THAT(finding_with_columns(replaced(body, "0x8020010", "0x2020010")),
              HasSubstr("shape of 32 x 8"));
  EXPECT_THAT(finding_with_columns(replaced(body, "0x8020010", "0x8020480")),
              HasSubstr("whose types"));  // bf16, with sums in f16
  kernel.body = replaced(kernel.body, "fence.proxy.async;");
  EXPECT_THAT(kernel.objection(), HasSubstr("no fence.proxy.async"));
}

// Thread 200's chunk is part of row 96 of a, and thread 0's is part of row 0 of b as well.
TEST(TensorProducts, OfUninitializedSharedMemoryAreUndefined) {
  const auto without_chunk = [](int thread, const std::string& work, const char* use) {
    TestKernel kernel =
        with_columns(work + "@%p0 tcgen05.commit.cta_group::1.mbarrier::arrive::one.b64 [gates];" +
                     wait_for("gates", 0) + kLoadColumn + "tcgen05.wait::ld.sync.aligned;" + use);
    kernel.body = replaced(kernel.body, "st.shared.v4",
                           fmt::format("setp.ne.u32 %p1, %t, {}; @%p1 st.shared.v4", thread));
    return objection_to(kernel);
  };
  const char* const use_first_rows = "@%p2 st.global.u32 [%own], %r0;";
  EXPECT_EQ(without_chunk(200, product_of_ones(false), use_first_rows), "");
  EXPECT_THAT(without_chunk(200, product_of_ones(false), kUseLoaded), HasSubstr("uninitialized"));
  EXPECT_THAT(without_chunk(0, product_of_ones(false),
                            "setp.eq.u32 %p1, %t, 50; @%p1 st.global.u32 [%own], %r0;"),
              HasSubstr("uninitialized"));
  const std::string copy = "@%p0 tcgen05.cp.cta_group::1.128x256b [%at], %d1;";
  EXPECT_EQ(without_chunk(192, copy, use_first_rows), "");
  EXPECT_THAT(without_chunk(192, copy, kUseLoaded), HasSubstr("uninitialized"));
}

TEST(TensorMemory, APairFreesItOnlyWhenBothBlocksAreDone) {
  const auto with = [](const std::string& barrier) {
    TestKernel kernel = with_columns(std::string(kStoreThreads) + kWaitForStores + barrier);
    kernel.body = replaced(replaced(kernel.body, ".alloc.cta_group::1", ".alloc.cta_group::2"),
                           "dealloc.cta_group::1", "dealloc.cta_group::2");
    kernel.blocks = 2;
    kernel.bounds = ".reqnctapercluster 2";
    return objection_to(kernel);
  };
  EXPECT_EQ(with("barrier.cluster.arrive; barrier.cluster.wait;"), "");
  EXPECT_THAT(with(""), HasSubstr("tensor memory"));
}

TEST(BlockScales, MustBeDefinedAndWithinTheirRegisters) {
  const auto with = [](const std::string& setup) {
    return objection_to(TestKernel{
        .body = "mov.u32 %r1, 0; mov.u16 %h0, 0;" + setup +
                "mma.sync.aligned.m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X"
                ".f32.e4m3.e4m3.f32.ue8m0 {%r0, %r2, %r2, %r2}, {0, 0, 0, 0}, {0, 0}, {0, 0, 0, 0},"
                "%r1, {0, %h0}, 0, {0, 0}; st.global.u32 [%own], %r0;",
        .gpu = "sm_120"});
  };
  EXPECT_EQ(with("mov.u16 %h0, 1;"), "");
  EXPECT_THAT(with("mov.u16 %h0, 2;"), HasSubstr("{0, 2}, which is out of range"));
  EXPECT_THAT(with("ld.shared.u32 %r1, [%slot];"), HasSubstr("uninitialized shared memory"));
}

TEST(BlackwellTargets, AreForTheirOwnGpus) {
  Module module(".version 8.8\n.target sm_100a\n.address_size 64\n.visible .entry k() {}");
  EXPECT_NO_THROW(Executor(gpu_named("sm_100")).launch(module, "k", {}));
  EXPECT_THROW(Executor(gpu_named("sm_120")).launch(module, "k", {}), Fault);
}

TEST(NarrowConversions, RoundToEvenAndSaturate) {
  const auto fp4 = [](const char* value) {
    return result_of(
        fmt::format("cvt.rn.satfinite.e2m1x2.f32 %h0, -1.0, {}; cvt.u32.u8 %r0, %h0;", value));
  };
  const std::pair<const char*, Word> kCodes[] = {{"0.25", 0}, {"0.26", 1},  {"0.75", 2},
                                                 {"2.5", 4},  {"3.5", 6},   {"5.0", 6},
                                                 {"1e9", 7},  {"-7.0", 15}, {"0fFFC00000", 7}};
  for (const auto& [value, code] : kCodes) EXPECT_EQ(fp4(value), 0xA0 | code) << value;
  EXPECT_EQ(result_of("cvt.rn.f16x2.e2m1x2 %r0, 0xF1;"), 0xC6003800);
  EXPECT_EQ(result_of("cvt.rn.satfinite.e2m3x2.f32 %h0, 100.0, -0.125; cvt.u32.u16 %r0, %h0;"),
            0x1F21);
  EXPECT_EQ(result_of("cvt.rn.f16x2.e3m2x2 %r0, 0x1F01;"), 0x4F002C00);  // 28 and 1/16
  EXPECT_EQ(result_of("cvt.rp.satfinite.ue8m0x2.f32 %h0, 3e38, 1.1; cvt.u32.u16 %r0, %h0;"),
            0xFE80);
  EXPECT_EQ(result_of("cvt.rz.ue8m0x2.f32 %h0, 0.0, 1.9; cvt.u32.u16 %r0, %h0;"), 0x007F);
  EXPECT_EQ(result_of("cvt.rn.bf16x2.ue8m0x2 %r0, 0x0080;"), 0x00404000);
}

TEST(BlackwellArithmetic, TakesPairsMixedTypesAndThreeSources) {
  EXPECT_EQ(
      float_of(result_of("mov.b64 %d0, {0f40000000, 0f40400000}; fma.rn.f32x2 %d0, %d0, %d0, %d0;"
                         "mov.b64 {%r1, %r2}, %d0; div.rn.f32 %r0, %r2, %r1;")),
      2);
  EXPECT_EQ(float_of(result_of("mov.b16 %h0, 0x4040; fma.rn.f32.bf16 %r0, %h0, %h0, 0.5;")), 9.5);
  EXPECT_EQ(float_of(result_of("max.f32 %r0, 1.0, -4.0, 3.0;")), 3);
  EXPECT_EQ(float_of(result_of("max.abs.f32 %r0, 1.0, -4.0, 3.0;")), 4);
  const std::string values =
      "cvt.rn.f32.u32 %r1, %t; sub.f32 %r1, %r1, 20.0; div.rn.f32 %r2, %r1, %r1; mul.rn.f32 %r1, "
      "%r1, %r2;";
  EXPECT_THAT(results_of(values + "redux.sync.min.f32 %r0, %r1, -1;"), Each(bits_of(-20)));
  EXPECT_THAT(results_of(values + "redux.sync.max.abs.f32 %r0, %r1, -1;"), Each(bits_of(20)));
  EXPECT_THAT(results_of(values + "redux.sync.max.NaN.f32 %r0, %r1, -1;"), Each(0x7FFFFFFF));
}

TEST(Gaps, AreAllListedWhenTheFirstIsMet) {
  const TestKernel kernel{.body = "first.gap; second.gap;",
                          .before = ".visible .entry other() { third.gap; }"};
  EXPECT_THAT(objection_to(kernel),
              AllOf(HasSubstr("first.gap"), HasSubstr("second.gap"), HasSubstr("third.gap")));
}

}  // namespace
}  // namespace kernvet::cuda::ptx
