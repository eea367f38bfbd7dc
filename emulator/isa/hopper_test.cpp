// Hopper's asynchronous work: what it gives, and that each missing wait or fence is a finding.
#include <cstring>
#include <numeric>

#include "emulator/machine/tensor_map.h"
#include "emulator/runtime/test_kernels.h"

namespace kernvet::cuda::ptx {
namespace {

using ::testing::StartsWith;

// Thread 0 has %p0. `big` is 8 KiB of shared memory, and `gates` two mbarriers.
TestKernel on_hopper(const std::string& body, Word threads = 128) {
  return {.body =
              ".shared .align 1024 .b8 big[8192]; .shared .align 8 .b8 gates[16];"
              "setp.eq.u32 %p0, %t, 0;" +
              body,
          .threads = threads,
          .memory = std::vector<Word>(1024),
          .gpu = "sm_90"};
}

std::string finding_in(const std::string& body, Word threads = 128) {
  return objection_to(on_hopper(body, threads));
}

std::string bulk_load() {
  return "@%p0 mbarrier.init.shared.b64 [gates], 1; bar.sync 0;"
         "@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [gates], 512;"
         "@%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
         " [tile], [%base], 512, [gates];" +
         wait_for("gates", 0) + "ld.shared.u32 %r0, [%slot]; st.global.u32 [%own+512], %r0;";
}

TEST(HopperCopies, ALoadLandsWhenItIsWaitedFor) {
  TestKernel kernel = on_hopper(bulk_load());
  std::iota(kernel.memory.begin(), kernel.memory.end(), 0);
  kernel.run();
  EXPECT_EQ(kernel.memory[128 + 77], 77);
  // The barrier makes every read come after the copy has begun.
  for (const std::string& wait :
       {std::string("bar.sync 0;"), "bar.sync 0;" + wait_for("gates", 1)}) {
    EXPECT_THAT(finding_in(replaced(bulk_load(), wait_for("gates", 0), wait)), StartsWith("race"));
  }
  EXPECT_NE(on_hopper(replaced(bulk_load(), "bar.sync 0;")).objection(), "");
}

TEST(HopperCopies, ALoadComesAfterTheThreadsWritesEvenOfTheSameValue) {
  const std::string zeros = "st.shared.u32 [%slot], 0;";
  EXPECT_EQ(finding_in(zeros + bulk_load()), "");
  EXPECT_THAT(finding_in(replaced(bulk_load(), "bar.sync 0;", "bar.sync 0;" + zeros)),
              StartsWith("race"));
}

TEST(HopperCopies, AWrongCountIsADeadlockThatShowsTheCounts) {
  EXPECT_THAT(finding_in(replaced(bulk_load(), "[gates], 1;", "[gates], 2;")),
              AllOf(StartsWith("hang"), HasSubstr("deadlock"), HasSubstr("1 of its 2 arrivals")));
  EXPECT_THAT(finding_in(replaced(bulk_load(), "[gates], 512", "[gates], 528")),
              HasSubstr("16 bytes fewer than it expects"));
  EXPECT_THAT(finding_in(replaced(bulk_load(), "[gates], 512", "[gates], 256")),
              HasSubstr("256 bytes more than it expects"));
  EXPECT_THAT(finding_in(replaced(bulk_load(), "@%p0 mbarrier.arrive", "mbarrier.arrive")),
              HasSubstr("arrives too often"));
}

TEST(HopperCopies, TooFewExpectedBytesLeaveACopyInFlight) {
  const std::string second =
      "@%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [big], [%base], 512, [gates]; {";
  const std::string body = replaced(bulk_load(), "{", second);
  EXPECT_THAT(finding_in(body + "ld.shared.u32 %r0, [big];"), HasSubstr("may still be writing"));
  EXPECT_THAT(finding_in(body), HasSubstr("no thread waits for before the block ends"));
}

TEST(HopperCopies, AStoreNeedsAFenceBeforeItAndAWaitBehindIt) {
  const std::string fence = "fence.proxy.async.shared::cta;",
                    wait = "cp.async.bulk.wait_group.read 0;";
  const std::string body = "st.shared.u32 [%slot], %t;" + fence +
                           "bar.sync 0; @%p0 cp.async.bulk.global.shared::cta.bulk_group [%base], "
                           "[tile], 512; cp.async.bulk.commit_group;" +
                           wait + "bar.sync 0; st.shared.u32 [%slot], 0;";
  TestKernel kernel = on_hopper(body);
  kernel.run();
  EXPECT_EQ(kernel.memory[99], 99);
  EXPECT_THAT(finding_in(replaced(body, fence)), HasSubstr("no fence.proxy.async"));
  EXPECT_THAT(finding_in(fence + replaced(body, fence)), HasSubstr("no fence.proxy.async"));
  EXPECT_EQ(finding_in(replaced(body, fence + "bar.sync 0;", "bar.sync 0; @%p0 " + fence)), "");
  EXPECT_THAT(finding_in(replaced(body, wait)), HasSubstr("may still be reading"));
  EXPECT_THAT(finding_in(replaced(body, "cp.async.bulk.commit_group;")),
              HasSubstr("may still be reading"));
}

TEST(HopperCopies, OnlyWgmmaReadsAnOlderCopyWithNoFence) {
  const std::string body =
      "cp.async.ca.shared.global [%slot], [%own], 4; cp.async.wait_all; fence.proxy.async; "
      "bar.sync 0;"
      "@%p0 cp.async.bulk.global.shared::cta.bulk_group [%base+512], [tile], 512;"
      "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;";
  EXPECT_EQ(finding_in(body), "");
  EXPECT_THAT(finding_in(replaced(body, "fence.proxy.async;")), HasSubstr("no fence.proxy.async"));
}

TEST(HopperCopies, GlobalMemoryNeedsAFenceOrAWaitBetweenThreadsAndTma) {
  const std::string loads = "st.global.u32 [%own], %t; fence.proxy.async.global;" + bulk_load();
  EXPECT_EQ(finding_in(loads), "");
  EXPECT_THAT(finding_in(replaced(loads, ".global;", ".shared::cta;")),
              HasSubstr("TMA may not see"));
  const std::string stores =
      "st.shared.u32 [%slot], %t; fence.proxy.async; bar.sync 0;"
      "@%p0 cp.async.bulk.global.shared::cta.bulk_group [%base], [tile], 512;"
      "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; bar.sync 0;";
  for (const char* then :
       {"ld.global.u32 %r0, [%own]; st.global.u32 [%own+512], %r0;", "st.global.u32 [%own], -1;"}) {
    EXPECT_EQ(finding_in(stores + then), "");
    EXPECT_THAT(finding_in(replaced(stores, "wait_group", "wait_group.read") + then),
                HasSubstr("frees only the source"));
  }
}

// The map lies at the start of the memory, and is of 6 rows of 12 words from word 256 on.
struct BoxCopy {
  TestKernel kernel = on_hopper("");
  std::array<Word, 2> box{8, 4};
  int swizzle = 0;

  std::string run(const std::string& corner) {
    const auto skipped = -reinterpret_cast<std::uintptr_t>(kernel.memory.data()) % 64;
    const std::uint64_t sizes[] = {12, 6}, stride = 64;
    const Word steps[] = {1, 1};
    std::iota(kernel.memory.begin(), kernel.memory.end(), 0);
    const auto map = TensorMap::of_driver(2, 2, &kernel.memory[256], sizes, &stride, box.data(),
                                          steps, 0, swizzle, 0);
    std::memcpy(&kernel.memory[skipped / 4], map.bytes().data(), TensorMap::kBytes);
    kernel.threads = box[0] * box[1];
    kernel.body += fmt::format(
        "add.u64 %d0, %base, {}; @%p0 mbarrier.init.shared.b64 [gates], 1; bar.sync 0;"
        "@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [gates], {};"
        "@%p0 cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [big], [%d0, {{{}}}], [gates]; {} mov.u32 %r1, big; mad.lo.u32 %r1, %t, 4, %r1;"
        "ld.shared.u32 %r0, [%r1]; st.global.u32 [%own+2048], %r0;",
        skipped, 4 * kernel.threads, corner, wait_for("gates", 0));
    return kernel.objection();
  }
  Word at(int row, int column) const { return kernel.memory[512 + row * box[0] + column]; }
};

TEST(HopperCopies, ABoxHasZerosOutsideItsTensor) {
  BoxCopy late, early;
  ASSERT_EQ(late.run("8, 3"), "");
  EXPECT_EQ(late.at(2, 3), 256 + 5 * 16 + 11);
  EXPECT_EQ(late.at(2, 4), 0);
  EXPECT_EQ(late.at(3, 0), 0);
  ASSERT_EQ(early.run("-4, -1"), "");
  EXPECT_EQ(early.at(1, 5), 256 + 1);
  EXPECT_EQ(early.at(1, 3) + early.at(0, 5), 0);
}

TEST(HopperCopies, ABoxIsSwizzledAndItsRulesAreKept) {
  BoxCopy copy{.box = {32, 4}, .swizzle = 3};
  ASSERT_EQ(copy.run("0, 0"), "");
  EXPECT_EQ(copy.at(3, 4), 256 + 3 * 16 + 8);  // chunk 2 of row 3 is at 2 ^ 3
  EXPECT_THAT(BoxCopy().run("1, 0"), HasSubstr("not a multiple of 16 bytes"));
  EXPECT_THAT((BoxCopy{.box = {6, 4}}.run("0, 0")), HasSubstr("a row of its box has 24 bytes"));
  EXPECT_THAT((BoxCopy{.box = {16, 4}, .swizzle = 1}.run("0, 0")), HasSubstr("over its swizzle's"));
}

TEST(HopperCopies, EachBlockNeedsAFenceForAMapThatTheLaunchChanged) {
  const auto finding_with = [](const std::string& fence) {
    BoxCopy copy;
    copy.kernel.blocks = 2;
    copy.kernel.body +=
        "add.u64 %d1, %base, 63; and.b64 %d1, %d1, -64; setp.ne.u32 %p2, %b, 0; @%p2 bra await;"
        "@%p0 tensormap.replace.tile.global_dim.global.b1024.b32 [%d1], 1, 5;"
        "@%p0 st.release.gpu.global.u32 [%base+4092], 0; ret;"
        "await: ld.acquire.gpu.global.u32 %r0, [%base+4092]; setp.ne.u32 %p2, %r0, 0; @%p2 bra "
        "await;" +
        fence;
    return copy.run("0, 0");
  };
  EXPECT_EQ(finding_with("fence.proxy.tensormap::generic.acquire.gpu [%d1], 128;"), "");
  EXPECT_THAT(finding_with(""), HasSubstr("no fence.proxy.tensormap"));
}

TEST(HopperCopies, AStoreMayNotEndWithinAChunk) {
  const auto store_into = [](std::uint64_t columns, const std::string& corner) {
    TestKernel kernel = on_hopper("");
    const auto skipped = -reinterpret_cast<std::uintptr_t>(kernel.memory.data()) % 64;
    const std::uint64_t sizes[] = {columns, 6}, stride = 64;
    const Word box[] = {8, 4}, steps[] = {1, 1};
    const auto map =
        TensorMap::of_driver(2, 2, &kernel.memory[256], sizes, &stride, box, steps, 0, 0, 0);
    std::memcpy(&kernel.memory[skipped / 4], map.bytes().data(), TensorMap::kBytes);
    kernel.body += fmt::format(
        "add.u64 %d0, %base, {}; st.shared.u32 [%slot], %t; fence.proxy.async; bar.sync 0;"
        "@%p0 cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%d0, {{{}}}], [tile];"
        "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;",
        skipped, corner);
    return kernel.objection();
  };
  EXPECT_THAT(store_into(13, "8, 0"),
              AllOf(HasSubstr("memory: "), HasSubstr("writes 12 bytes past the end")));
  EXPECT_EQ(store_into(12, "8, 0"), "");
  for (const char* corner : {"4, 0", "16, 0", "8, 6"}) EXPECT_EQ(store_into(13, corner), "");
}

// a and b are all ones in f16, so each sum is 16.
constexpr const char* kProduct =
    "mov.u32 %r4, 0x3C003C00; st.shared.u32 [%slot], %r4; fence.proxy.async; bar.sync 0;"
    "mov.u64 %d0, tile; shr.u64 %d0, %d0, 4; or.b64 %d0, %d0, 0x80000; wgmma.fence.sync.aligned;"
    "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r0,%r1,%r2,%r3}, {%r4,%r4,%r4,%r4}, %d0, "
    "0, 1, 1, 0; wgmma.commit_group.sync.aligned; mov.b32 %r5, %r3; /*running*/"
    "wgmma.wait_group.sync.aligned 0; /*ended*/ st.global.u32 [%own], %r5;";

TEST(HopperProducts, AreRightOnceWaitedFor) {
  const auto sum_of = [](const std::string& body) {
    TestKernel kernel = on_hopper(body);
    kernel.run();
    return float_of(kernel.memory[127]);
  };
  EXPECT_EQ(sum_of(kProduct), 16);
  EXPECT_EQ(sum_of(replaced(kProduct, "0, 1, 1, 0", "0, 1, -1, 0")), -16);
  // One thread's wait stands for its warpgroup's reads.
  EXPECT_EQ(finding_in(replaced(kProduct, "/*ended*/", "@%p0 st.shared.u32 [tile], 0;")), "");
}

// Thread 8's word is in row 2 of b, which gives the sums of every fourth thread from 1 on.
TEST(HopperProducts, OfUninitializedSharedMemoryAreUndefined) {
  const std::string body =
      replaced(kProduct, "st.shared", "setp.ne.u32 %p2, %t, 8; @%p2 st.shared");
  EXPECT_EQ(finding_in(body), "");
  EXPECT_EQ(finding_in(body + "@%p0 st.global.u32 [%own], %r0;"), "");
  EXPECT_THAT(finding_in(body + "st.global.u32 [%own], %r0;"), HasSubstr("uninitialized shared"));
  EXPECT_EQ(
      finding_in(body +
                 "setp.ne.u32 %p2, %r0, 0; vote.sync.any.pred %p2, %p2, -1; @%p2 bar.sync 0;"),
      "");
}

TEST(HopperProducts, EachMissingStepIsAFinding) {
  const auto finding_with = [](std::string_view old, std::string_view with) {
    return finding_in(replaced(kProduct, old, with));
  };
  EXPECT_THAT(finding_with("wgmma.wait_group.sync.aligned 0;", ""),
              HasSubstr("uses the result of a wgmma"));
  EXPECT_THAT(finding_with("aligned 0;", "aligned 1;"), HasSubstr("uses the result of a wgmma"));
  EXPECT_THAT(finding_with("wgmma.commit_group.sync.aligned;", ""), HasSubstr("uses the result"));
  EXPECT_THAT(finding_with("wgmma.fence.sync.aligned;", ""), HasSubstr("no wgmma.fence"));
  EXPECT_THAT(finding_with("wgmma.mma_async",
                           "ld.shared.u32 %r6, [%slot]; or.b32 %r4, %r4, %r6; wgmma.mma_async"),
              HasSubstr("no wgmma.fence"));
  EXPECT_EQ(finding_with("wgmma.mma_async", "or.b32 %r4, %r4, %r4; wgmma.mma_async"), "");
  EXPECT_EQ(finding_with("st.shared.u32 [%slot], %r4; fence.proxy.async;",
                         "cp.async.ca.shared.global [%slot], [%own], 4; cp.async.wait_all;"),
            "");
  EXPECT_THAT(finding_with("fence.proxy.async;", ""), HasSubstr("no fence.proxy.async"));
  EXPECT_THAT(finding_with("bar.sync 0;", ""), StartsWith("race"));
  EXPECT_THAT(finding_with("/*running*/", "bar.sync 0; st.shared.u32 [%slot], 0;"),
              HasSubstr("wgmma may still be reading"));
  EXPECT_THAT(finding_with("/*running*/", "add.u32 %r4, %r4, 1;"),
              HasSubstr("operand a have been changed"));
  EXPECT_THAT(
      finding_with("/*ended*/",
                   "add.f32 %r0, %r0, %r0; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 "
                   "{%r0,%r1,%r2,%r3}, %d0, %d0, 1, 1, 1, 0, 0;"),
      HasSubstr("no wgmma.fence"));
  EXPECT_THAT(finding_with("wgmma.fence", "setp.ge.u32 %p2, %t, 96; @%p2 ret; wgmma.fence"),
              HasSubstr("that warp 3 of the block never starts"));
  EXPECT_THAT(finding_in(kProduct, 64), HasSubstr("under 128 threads"));
}

// Warp 0 produces twice into one stage, and the other two consume.
std::string two_rounds(int consumers_awaited) {
  return fmt::format(
      "@%p0 mbarrier.init.shared.b64 [gates], 1; @%p0 mbarrier.init.shared.b64 [gates+8], {};"
      "bar.sync 0; setp.ge.u32 %p2, %t, 32; @%p2 bra consume; @!%p0 ret;"
      "st.shared.u32 [tile], 1; mbarrier.arrive.shared.b64 _, [gates]; {}"
      "st.shared.u32 [tile], 2; mbarrier.arrive.shared.b64 _, [gates]; ret;"
      "consume: {} ld.shared.u32 %r0, [tile]; mbarrier.arrive.shared.b64 _, [gates+8];"
      "{} ld.shared.u32 %r0, [tile];",
      consumers_awaited, wait_for("gates+8", 0), wait_for("gates", 0), wait_for("gates", 1));
}

TEST(Mbarriers, OrderOnlyThoseWhoArrived) {
  EXPECT_EQ(finding_in(two_rounds(64), 96), "");
  for (std::uint64_t seed = 1; seed < 20; ++seed)
    EXPECT_NE(on_hopper(two_rounds(32), 96).objection(seed), "");
  EXPECT_THAT(finding_in(two_rounds(96), 96), HasSubstr("64 of its 96 arrivals"));
  EXPECT_THAT(finding_in("mbarrier.arrive.shared.b64 _, [gates];"),
              HasSubstr("is not initialized"));
}

TEST(Mbarriers, OrderOnlyTheLanesThatArriveOrWait) {
  const auto finding_with = [](const std::string& producer, const std::string& consumer) {
    return finding_in(
        "@%p0 mbarrier.init.shared.b64 [gates], 1; bar.sync 0; setp.ge.u32 %p2, %t, 32;"
        "@%p2 bra consume; st.shared.u32 [%slot], %t;" +
            producer +
            "@%p0 mbarrier.arrive.shared.b64 _, [gates]; ret; consume: setp.ne.u32 %p3, %t, 32;"
            "@%p3 bra waited;" +
            wait_for("gates", 0) + "waited:" + consumer,
        64);
  };
  const std::string sync = "bar.warp.sync -1;", read = "ld.shared.u32 %r0, [%slot+-128];";
  EXPECT_EQ(finding_with(sync, sync + read), "");
  EXPECT_EQ(finding_with("", "@!%p3 " + read), "");
  EXPECT_THAT(finding_with("", sync + read), StartsWith("race"));
  EXPECT_THAT(finding_with(sync, read), StartsWith("race"));
  const std::string by_one_lane =
      replaced(bulk_load(), wait_for("gates", 0),
               "@!%p0 bra waited;" + wait_for("gates", 0) + "waited: /*sync*/");
  EXPECT_THAT(finding_in(by_one_lane, 32), HasSubstr("may still be writing"));
  EXPECT_EQ(finding_in(replaced(by_one_lane, "/*sync*/", sync), 32), "");
}

TEST(Mbarriers, CountTheOlderCopiesToo) {
  const std::string wait =
      "{ again: mbarrier.test_wait.shared.b64 %p1, [gates], %d1; @!%p1 bra again; }";
  const std::string body =
      "@%p0 mbarrier.init.shared.b64 [gates], 128; bar.sync 0;"
      "@%p0 cp.async.cg.shared.global [tile], [%base], 16; cp.async.mbarrier.arrive.shared.b64 "
      "[gates];"
      "mbarrier.arrive.shared.b64 %d1, [gates];" +
      wait + "ld.shared.u32 %r0, [tile];";
  EXPECT_EQ(finding_in(body), "");
  EXPECT_THAT(finding_in(replaced(body, wait, "bar.sync 0;")),
              HasSubstr("cp.async may still be writing"));
}

TEST(HopperRegisters, ComeOnlyFromThoseWhoGiveThemUp) {
  const auto finding_for = [](int kept) {
    TestKernel kernel =
        on_hopper(fmt::format("setp.lt.u32 %p2, %t, 128; @%p2 setmaxnreg.dec.sync.aligned.u32 {};"
                              "@!%p2 setmaxnreg.inc.sync.aligned.u32 240;",
                              kept),
                  384);
    kernel.bounds = ".maxntid 384";
    return kernel.objection();
  };
  EXPECT_EQ(finding_for(24), "");
  EXPECT_THAT(finding_for(40), AllOf(StartsWith("hang"), HasSubstr("72 more registers")));
}

}  // namespace
}  // namespace kernvet::cuda::ptx
