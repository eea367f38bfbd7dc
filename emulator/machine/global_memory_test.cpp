// Races in global memory, and the flags, fences and scopes that prevent them.
#include "emulator/runtime/test_kernels.h"

namespace kernvet::cuda::ptx {
namespace {

using ::testing::StartsWith;

TEST(PtxFindings, InTritonARacingReadMaySteerAllButAStore) {
  const auto objection = [](const std::string& write, const std::string& steered) {
    return TestKernel{.body = "setp.eq.u32 %p0, %t, 0; @%p0 " + write +
                              "ld.global.u32 %r0, [%base+512]; setp.lt.u32 %p1, %r0, 9;" + steered,
                      .is_from_triton = true}
        .objection();
  };
  const std::string write = "st.global.u32 [%base+512], 1;", store = "st.global.u32 [%own], %r1;";
  EXPECT_THAT(objection(write, "@%p1 " + store), StartsWith("race"));
  EXPECT_THAT(objection(write, "@!%p1 bra on; mov.u32 %r1, 1; on:" + store), StartsWith("race"));
  EXPECT_EQ(objection(write, "@!%p1 ret; @%p0 " + store), "");
  EXPECT_THAT(objection("red.global.max.u32 [%base+512], 1;", "@%p1 " + store), StartsWith("race"));
}

TEST(PtxFindings, OneOfManyEarlierReadersMayUseItsValue) {
  const std::string body =
      "ld.global.u32 %r0, [%base]; setp.eq.u32 %p0, %b, 3; @%p0 st.global.u32 [%base+4], %r0;"
      "setp.eq.u32 %p0, %b, 7; @%p0 st.global.u32 [%base], 1;";
  EXPECT_THAT(objection_to(body, 1, 8), StartsWith("race"));
}

TEST(PtxFindings, AWaitMustLeadBackToTheWriter) {
  // Block 0 writes, each block raises its flag, and block 2 reads once block 1's flag is up.
  const auto handover = [](const std::string& in_block_one) {
    return objection_to(
        "setp.eq.u32 %p0, %b, 0; @%p0 st.global.u32 [%base], 7; setp.ne.u32 %p0, %b, 1; @%p0 bra "
        "raise;" +
            in_block_one +
            "raise: mad.wide.u32 %d0, %b, 4, %base;"
            "st.release.gpu.global.u32 [%d0+4], 1; setp.ne.u32 %p0, %b, 2; @%p0 ret;"
            "again: ld.acquire.gpu.global.u32 %r0, [%base+8]; setp.eq.u32 %p0, %r0, 0; @%p0 bra "
            "again;"
            "ld.global.u32 %r0, [%base]; st.global.u32 [%base+64], %r0;",
        1, 8);
  };
  EXPECT_THAT(handover(""), StartsWith("race"));
  EXPECT_EQ(handover("first: ld.acquire.gpu.global.u32 %r0, [%base+4]; setp.eq.u32 %p0, %r0, 0; "
                     "@%p0 bra first;"),
            "");
}

TEST(PtxFindings, ACounterHandsOnWhatEachBlockReleasedIntoIt) {
  // Block 0 waits until `awaited` blocks have counted themselves, and then reads all blocks' words.
  const auto gather = [](const std::string& counts, int awaited) {
    return objection_to(
        "mad.wide.u32 %d0, %b, 4, %base; st.global.u32 [%d0+16], 7;" + counts +
            fmt::format(
                "setp.ne.u32 %p0, %b, 0; @%p0 ret; again: ld.acquire.gpu.global.u32 %r0, [%base];"
                "setp.lt.u32 %p0, %r0, {}; @%p0 bra again;",
                awaited) +
            "next: ld.global.u32 %r1, [%d0+16]; add.u32 %r0, %r0, %r1; add.u64 %d0, %d0, 4;"
            "sub.u64 %d1, %d0, %base; setp.lt.u64 %p0, %d1, 160; @%p0 bra next; st.global.u32 "
            "[%base+8], %r0;",
        1, 40);
  };
  EXPECT_EQ(gather("red.release.gpu.global.add.u32 [%base], 1;", 40), "");
  EXPECT_THAT(gather("setp.eq.u32 %p0, %b, 5; @%p0 red.release.gpu.global.add.u32 [%base+4], 1;"
                     "@!%p0 red.release.gpu.global.add.u32 [%base], 1;",
                     39),
              StartsWith("race"));
}

TEST(PtxFindings, BlocksWriteOneAddressOnlyAtomicallyOrAlike) {
  EXPECT_THAT(objection_to("st.global.u32 [%own], %b;", 32, 2),
              AllOf(StartsWith("race"), HasSubstr("where block")));
  EXPECT_THAT(objection_to("st.global.u32 [%base], %t;"), HasSubstr("of the same block"));
  EXPECT_THAT(objection_to("setp.eq.u32 %p0, %b, 0; @%p0 st.global.u32 [%own], 100; @!%p0 "
                           "red.global.add.u32 [%own], 1;",
                           32, 2),
              StartsWith("race"));
  EXPECT_EQ(objection_to("st.global.u32 [%own], 7;", 32, 50), "");
  TestKernel sum{"red.global.add.u32 [%base], 1;", 64, 500};
  sum.run();
  EXPECT_EQ(sum.memory[0], 32000);
}

TEST(PtxFindings, AGlobalReadRacesWithAWriteIfItIsUsed) {
  const auto exchange = [](const std::string& between, const std::string& after) {
    return objection_to("st.global.u32 [%own], %t;" + between +
                        "xor.b64 %d0, %own, 4; ld.global.u32 %r0, [%d0];" + after);
  };
  const std::string use = "st.global.u32 [%own+512], %r0;";
  EXPECT_THAT(exchange("", use), AllOf(StartsWith("race"), HasSubstr("reads byte")));
  EXPECT_EQ(exchange("bar.sync 0;", use), "");
  EXPECT_EQ(exchange("", ""), "");
}

TEST(PtxFindings, AGlobalRaceIsFoundIfTheReadRanFirst) {
  const auto shift = [](const std::string& between, const std::string& value, Word threads) {
    return objection_to("ld.global.u32 %r0, [%own+4];" + between + "add.u32 %r0, " + value +
                            ", 1; st.global.u32 [%own], %r0;",
                        threads);
  };
  const auto race = AllOf(StartsWith("race"), HasSubstr("reads byte"));
  EXPECT_THAT(shift("", "%r0", 32), race);
  EXPECT_THAT(shift("bar.warp.sync -1;", "%r0", 64), race);
  EXPECT_THAT(shift("st.shared.u32 [%slot], %r0; ld.shared.u32 %r1, [%slot];", "%r1", 32), race);
  EXPECT_EQ(shift("bar.warp.sync -1;", "%r0", 32), "");
  EXPECT_EQ(shift("bar.sync 0;", "%r0", 64), "");
  EXPECT_EQ(shift("", "%t", 64), "");
  const std::string second_writes =
      "setp.eq.u32 %p0, %b, 1; @%p0 st.global.u32 [%own], 5; @%p0 ret;";
  EXPECT_THAT(
      objection_to(second_writes + "ld.global.u32 %r0, [%own]; st.global.u32 [%own+512], %r0;", 32,
                   2),
      race);
  EXPECT_THAT(objection_to(second_writes + "cp.async.ca.shared.global [%slot], [%own], 4;", 32, 2),
              race);
}

TEST(PtxFindings, AThreadsOwnReadRacesWithAnotherLanesEqualWrite) {
  EXPECT_THAT(objection_to("ld.global.u32 %r0, [%own]; st.global.u32 [%base+8], 7;"
                           "st.global.u32 [%own+512], %r0;",
                           32),
              StartsWith("race"));
}

TEST(PtxFindings, ALaunchThatIsRunAgainTakesEffectOnce) {
  TestKernel kernel{
      "red.global.add.u32 [%base+1020], 1; mad.wide.u32 %own, %b, 256, %own;"
      "ld.global.u32 %r0, [%own]; ld.global.u32 %r1, [%own+4]; add.u32 %r0, %r0, 1;"
      "st.global.u32 [%own], %r0;",
      64, 3};
  EXPECT_EQ(kernel.objection(), "");
  EXPECT_THAT(std::span(kernel.memory).first(192), Each(1));
  EXPECT_EQ(kernel.memory[255], 192);
  EXPECT_EQ(kernel.counts.instructions, 6 * 12);
}

TEST(PtxFindings, TheReadOnlyCacheIsNotForWhatTheLaunchWrites) {
  const auto fault = AllOf(StartsWith("race"), HasSubstr("ld.global.nc"));
  const std::string store = "add.u32 %r0, %r0, 1; st.global.u32 [%own], %r0;";
  EXPECT_THAT(objection_to(store + "bar.sync 0; ld.global.nc.u32 %r0, [%own];"), fault);
  EXPECT_THAT(objection_to("ld.global.nc.u32 %r0, [%own+4]; bar.sync 0;" + store), fault);
  EXPECT_THAT(objection_to("ld.global.nc.u32 %r0, [%own]; ld.global.nc.u32 %r1, [%base];"
                           "bar.sync 0; ld.global.u32 %r0, [%own];" +
                           store),
              fault);
  EXPECT_EQ(objection_to("ld.global.nc.u32 %r0, [%own];" + store), "");
  EXPECT_EQ(objection_to("ld.global.nc.u32 %r0, [%own+512];" + store), "");
}

// Two blocks each write data and take a ticket, and the last reads both blocks' data.
struct Handover {
  std::string write = "st.global.u32 [%d0], 7;";
  std::string before = "membar.gl; bar.sync 0;";
  std::string ticket = "atom.global.inc.u32 %r1, [%base+1020], 9;";
  std::string read = "ld.global.u32";

  std::string objection() const {
    return objection_to(
        fmt::format("mad.wide.u32 %d0, %b, 256, %own; {0} {1} setp.eq.u32 %p0, %t, 0; @%p0 {2}"
                    "@%p0 st.shared.u32 [tile], %r1; bar.sync 0; ld.shared.u32 %r1, [tile];"
                    "setp.eq.u32 %p1, %r1, 0; @%p1 ret; {3} %r2, [%own]; {3} %r3, [%own+256];"
                    "add.u32 %r2, %r2, %r3; st.global.u32 [%own+512], %r2;"
                    "@%p0 st.global.u32 [%base+1020], 0;",
                    write, before, ticket, read),
        64, 2);
  }
};

TEST(PtxFindings, AFlagThatPublishesDataNeedsItsFence) {
  const auto unfenced = AllOf(StartsWith("race"), HasSubstr("no __threadfence"));
  for (const auto& [write, read] :
       {std::pair("st.global.u32 [%d0], 7;", "ld.global.u32"),
        {"st.global.u32 [%d0], 7;", "ld.volatile.global.u32"},
        {"st.global.cg.u32 [%d0], 7;", "ld.global.cg.u32"},
        {"st.global.u32 [%d0], 7;", "ld.relaxed.gpu.global.u32"},
        {"st.volatile.global.u32 [%d0], 7;", "ld.volatile.global.u32"},
        {"st.relaxed.gpu.global.u32 [%d0], 7;", "ld.relaxed.gpu.global.u32"},
        {"red.global.add.u32 [%own], 7;", "ld.relaxed.gpu.global.u32"},
        {"red.global.add.u32 [%own], 7;", "ld.global.u32"}}) {
    EXPECT_EQ((Handover{.write = write, .read = read}.objection()), "") << write << read;
    EXPECT_THAT((Handover{.write = write, .before = "bar.sync 0;", .read = read}.objection()),
                unfenced)
        << write << read;
  }
  const std::string release = "atom.acq_rel.gpu.global.add.u32 %r1, [%base+1020], 1;";
  EXPECT_EQ((Handover{.before = "bar.sync 0;", .ticket = release}.objection()), "");
  EXPECT_EQ(
      Handover{.before = "bar.sync 0; setp.eq.u32 %p0, %t, 0; @%p0 fence.acq_rel.gpu;"}.objection(),
      "");
  EXPECT_THAT(Handover{.before = "membar.cta; bar.sync 0;"}.objection(), unfenced);
  EXPECT_THAT((Handover{.write = "membar.gl; st.global.u32 [%d0], 7;", .before = "bar.sync 0;"}
                   .objection()),
              unfenced);
  EXPECT_THAT((Handover{.before = "", .ticket = release}.objection()), StartsWith("race"));
  EXPECT_THAT(
      (Handover{.before = "bar.sync 0;", .ticket = Handover().ticket + "membar.gl;"}.objection()),
      unfenced);
}

// The block that adds first is made to finish last, and then reads the sum.
TEST(PtxFindings, ASumNeedsTheFenceOfEveryBlockThatAddsToIt) {
  const auto total = [](const std::string& fence, const std::string& read) {
    const auto wait = [](int flag) {
      return fmt::format(
          "wait{0}: ld.volatile.global.u32 %r1, [%base+{0}]; setp.eq.u32 %p1, %r1, 0;"
          "@%p1 bra wait{0};",
          flag);
    };
    const auto add_and_raise = [&](int flag, const std::string& between) {
      return fmt::format("red.global.add.u32 [%base], 7; {} st.volatile.global.u32 [%base+{}], 1;",
                         between, flag);
    };
    return objection_to("setp.eq.u32 %p0, %b, 1; @%p0 bra second;" +
                            add_and_raise(64, "membar.gl;") + wait(128) + read +
                            "st.global.u32 [%base+256], %r0; ret; second:" + wait(64) +
                            add_and_raise(128, fence),
                        1, 2);
  };
  for (const char* read : {"ld.global.u32 %r0, [%base];", "atom.global.add.u32 %r0, [%base], 0;",
                           "atom.global.exch.b32 %r0, [%base], 0;"}) {
    EXPECT_EQ(total("membar.gl;", read), "") << read;
    EXPECT_THAT(total("", read), HasSubstr("no __threadfence")) << read;
  }
}

TEST(PtxFindings, AnUnfinishedSumMayBePolledButIsNotData) {
  const std::string add = "red.global.add.u32 [%base], 1; mad.wide.u32 %d0, %b, 4, %base;";
  const std::string read = "again: atom.global.add.u32 %r0, [%base], 0;";
  EXPECT_THAT(objection_to(add + read + "st.global.u32 [%d0+4], %r0;", 1, 4), StartsWith("race"));
  EXPECT_EQ(objection_to(add + read +
                             "st.shared.u32 [tile], %r0; ld.shared.u32 %r1, [tile];"
                             "setp.lt.u32 %p0, %r1, 4; @%p0 bra again; st.global.u32 [%d0+4], %r1;",
                         1, 4),
            "");
}

TEST(PtxFindings, ATicketMayBeGivenBack) {
  EXPECT_EQ(
      objection_to("atom.global.add.u32 %r0, [%base+1020], 1; setp.ge.u32 %p0, %r0, 40;"
                   "@%p0 red.global.add.u32 [%base+1020], -1; mad.wide.u32 %d0, %r0, 4, %base;"
                   "@!%p0 st.global.u32 [%d0], 1;",
                   96, 3),
      "");
}

TEST(PtxFindings, AResetRacesWithAnAtomicSum) {
  for (const std::string reset :
       {"st.volatile.global.u32 [%base], 5;", "atom.global.exch.b32 %r0, [%base], 5;"}) {
    const std::string first = "or.b32 %r1, %t, %b; setp.eq.u32 %p0, %r1, 0; @%p0 " + reset;
    const char* add = "red.global.add.u32 [%base], 100;";
    EXPECT_EQ(objection_to(first + "bar.sync 0;" + add), "");
    EXPECT_THAT(objection_to(first + add), HasSubstr("a reset and an atomic update"));
    EXPECT_THAT(objection_to(first + "bar.sync 0;" + add, 32, 4), StartsWith("race"));
  }
  const std::string first = "setp.eq.u32 %p0, %t, 0; @%p0 st.volatile.shared.u32 [tile], 5;";
  EXPECT_EQ(objection_to(first + "bar.sync 0; red.shared.add.u32 [tile], 100;"), "");
  EXPECT_THAT(objection_to(first + "red.shared.add.u32 [tile], 100;"), StartsWith("race"));
}

TEST(PtxFindings, APlainReadOfAnAtomicMaySteerOnlyAtomics) {
  const auto steer = [](const std::string& steered) {
    return objection_to(
        "ld.global.u32 %r0, [%base]; setp.gt.u32 %p0, %r0, %b; red.global.max.u32 [%base], %b;"
        "mad.wide.u32 %d0, %b, 4, %base;" +
            steered,
        1, 8);
  };
  const std::string update = "red.global.max.u32 [%base], %b;", store = "st.global.u32 [%d0+4], 1;";
  EXPECT_EQ(steer("@%p0 ret;" + update), "");
  EXPECT_EQ(steer("@%p0 bra on;" + update + "on:" + store), "");
  EXPECT_EQ(steer("@%p0 bra on;" + update + store + "on:"), "");
  EXPECT_THAT(steer("@%p0 bra on;" + store + update + "on:"), StartsWith("race"));
  EXPECT_THAT(steer("@%p0 ret;" + store), StartsWith("race"));
  EXPECT_THAT(steer("spin: ld.global.u32 %r0, [%base]; setp.lt.u32 %p0, %r0, 7; @%p0 bra spin;"),
              StartsWith("race"));
}

TEST(PtxFindings, DataThatACacheMayHoldNeedsAnAcquire) {
  const std::string update =
      "ld.global.u32 %r4, [%d0]; add.u32 %r4, %r4, 1;"
      "st.global.u32 [%d0], %r4;";
  EXPECT_THAT(Handover{.write = update}.objection(), HasSubstr("no __threadfence or acquire"));
  EXPECT_EQ((Handover{.write = update, .read = "ld.global.cg.u32"}.objection()), "");
  for (const std::string& ticket :
       {Handover().ticket + "membar.gl;",
        std::string("atom.acquire.gpu.global.add.u32 %r1, [%base+1020], 1;")})
    EXPECT_EQ((Handover{.write = update, .ticket = ticket}.objection()), "") << ticket;
}

TEST(PtxFindings, AnAtomicWithABlocksScopeServesOneBlock) {
  const std::string add = "red.global.cta.add.u32 [%base], 1;";
  EXPECT_EQ(objection_to(add), "");
  EXPECT_THAT(objection_to(add, 32, 2), AllOf(StartsWith("race"), HasSubstr("a block's scope")));
}

TEST(PtxFindings, ABranchOnARacingReadCountsWhicheverWayItGoes) {
  EXPECT_THAT(objection_to("ld.global.u32 %r0, [%base]; setp.ne.u32 %p0, %r0, 0; @%p0 ret;"
                           "st.global.u32 [%base], 1; red.global.add.u32 [%base+4], 1;",
                           1, 8),
              StartsWith("race"));
  EXPECT_EQ(objection_to("ld.global.u32 %r0, [%base]; setp.lt.u32 %p0, %r0, %b; @%p0 "
                         "red.global.max.u32 [%base], %b;",
                         1, 8),
            "");
}

TEST(PtxFindings, AFlagOrdersOnlyThoseWhoWaitForIt) {
  const auto wait = [](const std::string& flag, const std::string& then) {
    return objection_to(
        "setp.eq.u32 %p0, %t, 0; setp.eq.u32 %p1, %b, 1; @%p1 bra second;"
        "st.global.u32 [%own], 7; bar.sync 0; @%p0 st.release.gpu.global.u32 [%base+1020], 1; ret;"
        "second: @!%p0 bra on;" +
            flag + "on:" + then + "ld.global.u32 %r0, [%own]; st.global.u32 [%own+512], %r0;",
        64, 2);
  };
  const std::string poll =
      "spin: ld.volatile.global.u32 %r1, [%base+1020]; setp.eq.u32 %p2, %r1, 0; @%p2 bra spin;";
  EXPECT_EQ(wait(poll, "bar.sync 0;"), "");
  EXPECT_THAT(wait(poll, ""), StartsWith("race"));
  EXPECT_THAT(wait("ld.volatile.global.u32 %r1, [%base+1016]; add.u32 %r1, %r1, 1;", "bar.sync 0;"),
              StartsWith("race"));
}

}  // namespace
}  // namespace kernvet::cuda::ptx
