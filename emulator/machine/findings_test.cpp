#include "emulator/runtime/test_kernels.h"

namespace kernvet::cuda::ptx {
namespace {

using ::testing::StartsWith;

const std::string kWrite = "st.shared.u32 [%slot], %t;";

// Reads the word of the thread whose number differs in these bits.
std::string read_of(int other) {
  return fmt::format("xor.b32 %r1, %slot, {}; ld.shared.u32 %r0, [%r1];", 4 * other);
}

TEST(PtxFindings, NameTheBlockThreadAndSourceLine) {
  const testing::TemporaryFolder folder;
  std::ofstream(folder / "mine.cu") << "one\n   x[i] = 0;\n";
  TestKernel kernel{
      ".loc 1 2 1\n.loc 2 50 1, function_name f, inlined_at 1 2 1\n"
      "setp.eq.u32 %p0, %b, 2; @%p0 st.global.u32 [%own+1000], 0;",
      64, 3, fmt::format(R"(.file 1 "{}" .file 2 "/opt/cuda/include/mma.h")", folder / "mine.cu")};
  kernel.threads = 7;
  EXPECT_EQ(
      kernel.objection(),
      "memory: in k, block 2, thread 6 writes 4 bytes of global memory out of bounds, outside "
      "every tensor: at byte 1024 of memory, which has 1024\n  at " +
          folder / "mine.cu" + ":2: x[i] = 0;");
}

TEST(PtxFindings, OnlyASwapAndItsLoadMayTakeAWordThatIsHalfOutside) {
  const auto objection = [](const std::string& body, Index bytes_cut_off) {
    return TestKernel{.body = "add.u64 %d0, %base, 1020; ld.global.u32 %r0, [%d0];" + body,
                      .threads = 1,
                      .bytes_cut_off = bytes_cut_off}
        .objection();
  };
  const std::string swap = "atom.global.cas.b32 %r1, [%d0], %r0, %r0;";
  EXPECT_EQ(objection(swap, 2), "");
  EXPECT_THAT(objection(swap, 4), StartsWith("memory"));
  EXPECT_THAT(objection(replaced(swap, "%d0", "%base"), 2), StartsWith("memory"));
}

TEST(PtxFindings, SharedRacesNeedTheRightBarrier) {
  const auto race = AllOf(StartsWith("race"), HasSubstr("with no barrier since"));
  EXPECT_EQ(objection_to(kWrite + "bar.sync 0;" + read_of(32)), "");
  EXPECT_EQ(objection_to(kWrite + "bar.warp.sync -1;" + read_of(1)), "");
  EXPECT_THAT(objection_to(kWrite + read_of(1)), race);
  EXPECT_THAT(objection_to(kWrite + "bar.warp.sync -1;" + read_of(32)), race);
  EXPECT_THAT(objection_to(kWrite + "bar.sync 0;" + read_of(32) + kWrite), race);
  EXPECT_THAT(objection_to("st.shared.u32 [tile], %t;"), race);
  EXPECT_EQ(objection_to("st.shared.u32 [tile], 5; ld.shared.u32 %r0, [tile];"), "");
  EXPECT_EQ(
      objection_to("add.u32 %r1, %slot, 0; mad.lo.u32 %r1, %t, -3, %r1; st.shared.u8 [%r1], %t;"),
      "");
}

TEST(PtxFindings, OnlyTritonsCopiesOfAReductionMayDiffer) {
  const std::string plain = "add.u32 %r0, %t, %t; st.shared.u32 [tile], %r0;";
  const std::string reduced =
      "shfl.sync.bfly.b32 %r0, %t, 1, 31, -1; add.u32 %r0, %r0, %t; st.shared.u32 [tile], %r0;";
  EXPECT_EQ((TestKernel{.body = reduced, .is_from_triton = true}.objection()), "");
  EXPECT_THAT((TestKernel{.body = plain, .is_from_triton = true}.objection()), StartsWith("race"));
  EXPECT_THAT(objection_to(reduced), StartsWith("race"));
}

TEST(PtxFindings, ASyncOrdersOnlyThoseInIt) {
  const std::string halves = "and.b32 %r2, %t, 16; shl.b32 %r2, 0xFFFF, %r2; bar.warp.sync %r2;";
  EXPECT_EQ(objection_to(kWrite + halves + read_of(8)), "");
  EXPECT_THAT(objection_to(kWrite + halves + read_of(16)), StartsWith("race"));
  const std::string pairs_of_warps = "shr.u32 %r2, %t, 6; add.u32 %r2, %r2, 1; bar.sync %r2, 64;";
  EXPECT_EQ(objection_to(kWrite + pairs_of_warps + read_of(32) + pairs_of_warps + kWrite, 128), "");
  EXPECT_THAT(objection_to(kWrite + pairs_of_warps + read_of(64), 128), StartsWith("race"));
  EXPECT_EQ(objection_to(kWrite +
                         "setp.lt.u32 %p0, %t, 16; @%p0 bra low; bar.warp.sync -1; bra on;"
                         "low: bar.warp.sync -1; on:" +
                         read_of(16)),
            "");
}

TEST(PtxFindings, ACopyIsReadOnlyAfterItsWait) {
  const auto copy = [](const std::string& then) {
    return objection_to("cp.async.ca.shared.global [%slot], [%own], 4;" + then +
                        "ld.shared.u32 %r0, [%slot];");
  };
  EXPECT_EQ(copy("cp.async.commit_group; cp.async.wait_group 0;"), "");
  EXPECT_EQ(copy("cp.async.wait_all;"), "");
  EXPECT_THAT(copy("cp.async.commit_group; cp.async.wait_group 1; bar.sync 0;"),
              HasSubstr("has not waited for its copy"));
  EXPECT_THAT(copy("cp.async.wait_group 0;"), HasSubstr("has not waited for its copy"));
  EXPECT_THAT(copy("cp.async.wait_all;" + read_of(1)), StartsWith("race"));
  EXPECT_EQ(objection_to("cp.async.ca.shared.global [%slot], [%own+4096], 4, 0;"), "");
}

TEST(PtxFindings, UninitializedMemoryCountsWhenItIsUsed) {
  const std::string load = "ld.shared.f32 %r1, [%slot]; setp.lt.u32 %p0, %t, 64;",
                    store = "st.global.f32 [%own], %r0;";
  const auto uninitialized = AllOf(StartsWith("memory"), HasSubstr("uninitialized shared memory"));
  EXPECT_THAT(objection_to(load + "max.f32 %r0, %r1, 0.0;" + store), uninitialized);
  EXPECT_THAT(objection_to(load + "setp.gt.f32 %p1, %r1, 0.0; @%p1 ret;"), uninitialized);
  EXPECT_THAT(objection_to(
                  load + "st.shared.f32 [%slot+512], %r1; ld.shared.f32 %r0, [%slot+512];" + store),
              uninitialized);
  EXPECT_THAT(
      objection_to("red.shared.add.u32 [tile], 1; bar.sync 0; ld.shared.u32 %r0, [tile];" + store),
      uninitialized);
  EXPECT_EQ(objection_to(load + "selp.f32 %r0, 1.0, %r1, %p0;" + store), "");
  EXPECT_EQ(objection_to(load + "setp.gt.f32 %p1, %r1, 0.0; or.pred %p1, %p1, %p0; @%p1 ret;"), "");
  EXPECT_THAT(objection_to("shfl.sync.down.b32 %r0, %t, 8, 31, -1;" + store, 16),
              HasSubstr("took no part"));
}

TEST(PtxFindings, AWarpThatRunsAheadOfItsWriterRaces) {
  const std::string use = read_of(32) + "st.global.u32 [%own], %r0;";
  EXPECT_THAT(objection_to(kWrite + use, 128), StartsWith("race"));
  EXPECT_THAT(objection_to(use + "bar.sync 0;" + kWrite, 128), HasSubstr("uninitialized"));
}

TEST(PtxFindings, AccessesStayInsideAndAligned) {
  EXPECT_THAT(objection_to("ld.shared.u32 %r0, [%slot+1024];"),
              HasSubstr("outside the launch's 1024 bytes"));
  EXPECT_THAT(objection_to(".shared .b32 next[64]; ld.shared.u32 %r0, [%slot+900];"),
              HasSubstr("outside every shared variable"));
  EXPECT_THAT(objection_to("ld.shared.v2.u32 {%r0, %r1}, [%slot];"), HasSubstr("misaligned"));
  EXPECT_THAT(objection_to(".shared .b32 a[3], b[4]; ld.shared.v2.u32 {%r0, %r1}, [b];"),
              HasSubstr("misaligned"));
  EXPECT_THAT(objection_to("red.global.add.v2.f32 [%base+4], {1.0, 1.0};"),
              HasSubstr("misaligned"));
  EXPECT_THAT(objection_to("ld.global.u32 %r0, [%own+2];"), HasSubstr("misaligned"));
  EXPECT_THAT(objection_to("ld.u32 %r0, [%own+-4];"), HasSubstr("at byte -4 of memory"));
  EXPECT_THAT(objection_to("ld.global.u32 %r0, [0];"), HasSubstr("address 0x0"));
  EXPECT_THAT(objection_to(".local .b32 two[2]; st.local.u32 [two+8], 0;"),
              HasSubstr("local memory at byte 8"));
}

TEST(PtxFindings, APointerStaysInItsLocalArray) {
  const auto in_depot = [](const std::string& body) {
    return objection_to(
        ".local .align 4 .b8 __local_depot0[24]; .reg .b64 %SP, %SPL;"
        "mov.u64 %SPL, __local_depot0; cvta.local.u64 %SP, %SPL;"
        "add.u64 %d0, %SPL, 0; add.u64 %d1, %SPL, 16; add.u64 %d2, %SP, 16;" +
            body,
        1);
  };
  EXPECT_EQ(in_depot("st.local.u32 [%d0+12], 1; st.u32 [%d2+4], 2; st.u32 [%SP+16], 3;"
                     "cvta.local.u64 %d3, %d1; setp.ne.u64 %p0, %d3, %d2; @%p0 trap;"
                     "ld.local.u32 %r0, [%d1]; setp.ne.u32 %p0, %r0, 3; @%p0 trap;"),
            "");
  EXPECT_THAT(in_depot("st.local.u32 [%d0+16], 1;"),
              HasSubstr("writes a local array at byte 16, outside its 16 bytes"));
  EXPECT_THAT(in_depot("ld.u32 %r0, [%d2+-4];"),
              HasSubstr("reads a local array at byte -4, outside its 8 bytes"));
}

TEST(PtxFindings, AMaximumDoesNotHideAnUninitializedHalfOnEverySeed) {
  const auto result_on = [](std::uint64_t seed) {
    TestKernel kernel{
        "st.shared.u16 [tile], 0; ld.shared.u32 %r1, [tile]; mov.b32 %r2, 0;"
        "max.f16x2 %r0, %r1, %r2; st.global.u32 [%base], %r0;",
        1};
    kernel.run(seed);
    return kernel.memory[0];
  };
  EXPECT_EQ(result_on(1), 0);
  EXPECT_EQ(result_on(2), 0x7B7B0000);
}

TEST(PtxFindings, BarriersMustNotDiverge) {
  const auto divergent = AllOf(StartsWith("race"), HasSubstr("divergent"));
  for (const int count : {16, 32}) {
    const std::string some = fmt::format("setp.lt.u32 %p0, %t, {};", count);
    EXPECT_THAT(objection_to(some + "@%p0 bar.sync 0; ld.global.u32 %r0, [%own];"), divergent);
    EXPECT_THAT(objection_to(some + "@%p0 bra other; bar.sync 0; ret; other: bar.sync 0;"),
                divergent);
    EXPECT_EQ(objection_to(some + "@%p0 bra tail; bar.sync 0; tail: st.global.u32 [%own], 1;"), "");
    EXPECT_EQ(objection_to(some + "@%p0 ret; bar.sync 0; st.global.u32 [%own], 1;"), "");
    EXPECT_EQ(objection_to(some + "@%p0 bra out; bar.sync 0; ret; out: ld.global.u32 %r0, [%own];"),
              "");
  }
  EXPECT_THAT(objection_to(
                  "setp.lt.u32 %p0, %t, 5; @%p0 shfl.sync.idx.b32 %r0, %t, 0, 31, -1; bar.sync 0;"),
              divergent);
  EXPECT_THAT(objection_to("shfl.sync.idx.b32 %r0, %t, 0, 31, 0xFFFF;"),
              HasSubstr("leaves it out"));
}

TEST(PtxFindings, VolatileExcusesFlagsButNotData) {
  const auto exchange = [](const std::string& first, const std::string& second) {
    return objection_to("st.volatile.shared.u32 [%slot], %t;" + first +
                        "xor.b32 %r1, %slot, 4; ld.volatile.shared.u32 %r0, [%r1];" + second +
                        "st.volatile.shared.u32 [%slot], %r0;");
  };
  const std::string sync = "bar.warp.sync -1;";
  EXPECT_EQ(exchange(sync, sync), "");
  EXPECT_THAT(exchange("", sync), StartsWith("race"));
  EXPECT_THAT(exchange(sync, ""), StartsWith("race"));
  EXPECT_THAT(exchange("membar.cta;", sync), StartsWith("race"));
  // The flag's value is stored too, and its first test comes before the loop.
  const auto handover = [](const std::string& fence) {
    const std::string test = "ld.volatile.shared.u32 %r1, [tile+512]; setp.eq.u32 %p1, %r1, 0;";
    return objection_to(
        "st.shared.u32 [tile+512], 0; bar.sync 0; setp.eq.u32 %p0, %t, 32; @!%p0 bra wait;"
        "st.volatile.shared.u32 [tile], 7;" +
        fence +
        "st.volatile.shared.u32 [tile+512], 1; ret;"
        "wait:" +
        test + "@!%p1 bra on; spin:" + test +
        "@%p1 bra spin;"
        "on: ld.volatile.shared.u32 %r0, [tile]; st.global.u32 [%own], %r0;"
        "st.global.u32 [%own+512], %r1;");
  };
  EXPECT_EQ(handover("membar.cta;"), "");
  EXPECT_THAT(handover(""), StartsWith("race"));
}

TEST(PtxFindings, ABranchOnAnUndefinedValueSpoilsWhatItAssigns) {
  const auto uninitialized = AllOf(StartsWith("memory"), HasSubstr("uninitialized shared memory"));
  // Only threads below 5 have a defined value. Each test is run with the branch taken, and not.
  for (const std::string guard : {"@%p1", "@!%p1"}) {
    const auto branch = [&](const std::string& under, const std::string& after) {
      return objection_to(
          ".local .b32 kept[2]; setp.lt.u32 %p0, %t, 5; @%p0 st.shared.u32 [%slot], %t;"
          "ld.shared.u32 %r1, [%slot]; mov.u32 %r0, 1; st.local.u32 [kept], 1;"
          "setp.eq.u32 %p1, %r1, 0;" +
          fmt::format("{} bra on; {} on: bar.sync 0; {}", guard, under, after));
    };
    const std::string store = "st.global.u32 [%own], %r0;", move = "mov.u32 %r0, 2;";
    EXPECT_EQ(branch(move, "@%p0 " + store), "");
    EXPECT_EQ(branch("ld.global.u32 %r0, [%own+512];", "@%p0 " + store), "");
    EXPECT_EQ(branch("again: shr.u32 %r1, %r1, 1; setp.ne.u32 %p2, %r1, 0; @%p2 bra again;", store),
              "");
    EXPECT_THAT(branch(move, store), uninitialized);
    EXPECT_THAT(branch("st.local.u32 [kept], 2;", "ld.local.u32 %r0, [kept];" + store),
                uninitialized);
    for (const std::string& effect :
         {store, kWrite, std::string("bar.sync 0;"), std::string("ret;")})
      EXPECT_THAT(branch(effect, ""), AllOf(uninitialized, HasSubstr("branches on")));
  }
}

TEST(PtxFindings, AValueStaysUndefinedInLocalMemory) {
  const auto keep = [](const std::string& then) {
    return objection_to(
        ".local .align 8 .b32 kept[2]; ld.shared.u32 %r0, [%slot];"
        "st.local.v2.u32 [kept], {%r0, %t};" +
        then + "st.global.u32 [%own], %r1;");
  };
  EXPECT_THAT(keep("ld.local.u32 %r1, [kept];"), HasSubstr("uninitialized shared memory"));
  EXPECT_EQ(keep("ld.local.u32 %r1, [kept+4];"), "");
  EXPECT_EQ(keep("st.local.u32 [kept], 1; ld.local.u32 %r1, [kept];"), "");
}

TEST(PtxFindings, ASuppressedLineIsCountedAndTheLaunchGoesOn) {
  for (const std::string& fault :
       {kWrite + read_of(1), std::string("st.global.u32 [%base+512], %t;"),
        std::string("ld.global.u32 %r0, [%own+1000];"),
        std::string("st.shared.u32 [%slot+1000], 1;"),
        std::string("ld.shared.u32 %r0, [%slot]; st.global.u32 [%own+512], %r0;")}) {
    TestKernel kernel{".loc 1 2 1\n" + fault + "\n.loc 1 3 1\nst.global.u32 [%own], 9;", 64, 1,
                      R"(.file 1 "/src/mine.cu")"};
    for (const char* other : {"mine.cu:3", "ine.cu:2", "lib/mine.cu:2"}) {
      kernel.suppressed = {SourceLine::of(other)};
      EXPECT_THAT(kernel.objection(), HasSubstr("mine.cu:2")) << fault;
    }
    kernel.suppressed = {SourceLine::of("mine.cu:2")};
    EXPECT_EQ(kernel.objection(), "");
    EXPECT_EQ(kernel.counts.suppressed, 1) << fault;
    EXPECT_EQ(kernel.memory[63], 9);
    kernel.body += "st.global.u32 [%own+2], 0;";
    EXPECT_THAT(kernel.objection(), HasSubstr("mine.cu:3"));
  }
  for (const char* text : {"mine.cu", "mine.cu:", ":2", "mine.cu:0", "mine.cu:2x"})
    EXPECT_THAT(testing::rejection([&] { SourceLine::of(text); }), HasSubstr("FILE:LINE"));
}

TEST(PtxFindings, AnAtomicDoesNotHideThePlainWriteBeforeIt) {
  EXPECT_THAT(objection_to("setp.eq.u32 %p0, %t, 0; @%p0 st.shared.u32 [tile], 0; "
                           "atom.shared.add.u32 %r0, [tile], 1; st.global.u32 [%own], %t;",
                           32),
              StartsWith("race"));
  EXPECT_THAT(objection_to("setp.eq.u32 %p0, %b, 0; @%p0 st.global.u32 [%base], 100; "
                           "atom.global.add.u32 %r0, [%base], 1; add.u32 %r0, %r0, 1;",
                           1, 8),
              StartsWith("race"));
}

TEST(PtxFindings, ASwapLoopMayReadPlainly) {
  EXPECT_EQ(objection_to("st.shared.u32 [tile], 0; bar.sync 0; ld.shared.u32 %r0, [tile]; again: "
                         "add.u32 %r1, %r0, 1;"
                         "atom.shared.cas.b32 %r2, [tile], %r0, %r1; setp.ne.u32 %p0, %r2, %r0; "
                         "mov.u32 %r0, %r2; @%p0 bra again;"),
            "");
}

TEST(PtxFindings, AFunctionHasOneSharedVariableForAllItsCalls) {
  const std::string exchange =
      ".func f() { .shared .b32 s[64]; .reg .b32 %a, %t; mov.u32 %t, %tid.x; mov.u32 %a, s;"
      "mad.lo.u32 %a, %t, 4, %a; st.shared.u32 [%a], %t; bar.sync 0; ld.shared.u32 %t, [s]; }";
  EXPECT_EQ((TestKernel{"call f; bar.sync 0; call f;", 64, 1, exchange}.objection()), "");
  EXPECT_THAT((TestKernel{"call f; call f;", 64, 1, exchange}.objection()), StartsWith("race"));
}

TEST(PtxFindings, ABarriersCountsMustAgreeAndFit) {
  EXPECT_THAT(objection_to("bar.sync 1, 96;"), HasSubstr("for 96 threads"));
  EXPECT_THAT(objection_to("and.b32 %r0, %t, 32; sub.u32 %r0, 96, %r0; bar.sync 1, %r0;", 96),
              StartsWith("race"));
}

TEST(PtxFindings, LocksAndWaitsMakeProgress) {
  TestKernel locked{
      "spin: atom.global.cas.b32 %r0, [%base], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra spin;"
      "membar.gl; ld.global.u32 %r1, [%base+4]; add.u32 %r1, %r1, 1; st.global.u32 [%base+4], %r1;"
      "membar.gl; atom.global.exch.b32 %r2, [%base], 0;",
      40, 20};
  EXPECT_EQ(locked.objection(), "");
  EXPECT_EQ(locked.memory[1], 800);
  const std::string all_meet =
      "red.global.add.u32 [%base], 1; mov.u32 %r1, %nctaid.x;"
      "spin: ld.volatile.global.u32 %r0, [%base]; setp.lt.u32 %p0, %r0, %r1; @%p0 bra spin;";
  EXPECT_EQ((TestKernel{all_meet, 1, 100}.objection()), "");
  EXPECT_THAT((TestKernel{all_meet, 1, 5000}.objection()),
              StartsWith("hang"));  // no A100 holds so many
}

TEST(PtxFindings, AKernelThatNeverEndsHangs) {
  EXPECT_THAT(TestKernel{"again: add.u32 %r0, %r0, 2; bra again;"}.objection(),
              AllOf(StartsWith("hang"),
                    HasSubstr(fmt::format("line {} of the PTX", TestKernel::kBodysLine))));
}

TEST(PtxFindings, LaunchesKeepToTheGpusLimits) {
  EXPECT_THAT((TestKernel{"", 1025}.objection()), HasSubstr("over the limit of 1024"));
  EXPECT_THAT(TestKernel{".shared .b8 more[49000];"}.objection(),
              HasSubstr("of which 49152 static"));
}

TEST(PtxFindings, WhatWeLackIsNamedIfItIsRun) {
  for (const std::string instruction :
       {"tex.1d.v4.f32.s32 {%r0,%r1,%r2,%r3}, [%d0, {%t}];", "add.novel.u32 %r0, 1, 2;",
        "add.u32 %r0, 1, 2, 3;", "mov.u32 %r0, %clock;", "tcgen05.shift.cta_group::1.down [%r0];",
        "cp.async.commit_group.novel;", "cp.async.wait_all 1;", "popc.f32 %r0, %r1;"}) {
    EXPECT_THAT(objection_to(instruction),
                AllOf(StartsWith("lacking"),
                      HasSubstr(instruction.substr(0, instruction.find_first_of(" ;"))),
                      HasSubstr(fmt::format("line {} of the PTX", TestKernel::kBodysLine))));
    EXPECT_EQ(objection_to("ret;" + instruction), "");
  }
  EXPECT_THAT((TestKernel{"call f;", 1, 1, ".func f() { call f; }"}.objection()),
              HasSubstr("recursive"));
}

TEST(PtxText, IsRefusedWithItsLineOrLimit) {
  const auto refusal = [](const std::string& text) {
    return testing::rejection([&] { Module(text).kernel("k"); });
  };
  const std::string start = ".version 8.0\n.target sm_80\n";
  EXPECT_THAT(refusal(""), HasSubstr("not PTX"));
  EXPECT_THAT(refusal(start + ".entry k( {}"), HasSubstr("line 3"));
  EXPECT_THAT(refusal(start + ".entry k() { {"), HasSubstr("ends before"));
  EXPECT_THAT(refusal(start + ".global .b64 x[2000000000][2000000000];"), HasSubstr("more than"));
  EXPECT_THAT(refusal(start + ".entry k() {" + std::string(99, '{') + std::string(100, '}')),
              HasSubstr("nest over 64"));
}

}  // namespace
}  // namespace kernvet::cuda::ptx
