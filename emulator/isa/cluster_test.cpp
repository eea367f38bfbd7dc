// Blocks that share their memory: what they get, and that each missing barrier is a finding.
#include <numeric>

#include "emulator/runtime/test_kernels.h"

namespace kernvet::cuda::ptx {
namespace {

using ::testing::ElementsAre;
using ::testing::StartsWith;

const char* const kClusterSync = "barrier.cluster.arrive; barrier.cluster.wait;";

// Two clusters of two blocks. A block has its rank in %rank, the other's %slot in %far, and its own
// word of the memory in %out. Thread 0 has %p0, and `gates` is two mbarriers.
TestKernel in_pairs(const std::string& body) {
  return {.body =
              ".shared .align 8 .b8 gates[16]; .reg .b32 %rank, %peer, %far, %gate; .reg .b64 %out;"
              "setp.eq.u32 %p0, %t, 0; mov.u32 %rank, %cluster_ctarank; xor.b32 %peer, %rank, 1;"
              "mapa.shared::cluster.u32 %far, %slot, %peer; mad.wide.u32 %out, %b, 256, %own;"
              "mapa.shared::cluster.u32 %gate, gates, %peer;" +
              body,
          .blocks = 4,
          .memory = std::vector<Word>(1024),
          .bounds = ".reqnctapercluster 2",
          .gpu = "sm_90"};
}

// What thread 5 of each block has in %r0 at the end. The memory's later words count up from 256.
std::vector<Word> by_block(const std::string& body) {
  TestKernel kernel = in_pairs(body + "st.global.u32 [%out], %r0;");
  std::iota(kernel.memory.begin() + 256, kernel.memory.end(), 256);
  EXPECT_EQ(objection_to(kernel), "");
  kernel.run();
  return {kernel.memory[5], kernel.memory[69], kernel.memory[133], kernel.memory[197]};
}

std::string finding_in_pairs(const std::string& body) { return objection_to(in_pairs(body)); }

TEST(Clusters, KnowTheirPlaces) {
  EXPECT_THAT(by_block("mov.u32 %r0, %clusterid.x;"), ElementsAre(0, 0, 1, 1));
  EXPECT_THAT(by_block("getctarank.shared::cluster.u32 %r0, %far;"), ElementsAre(1, 0, 1, 0));
  EXPECT_THAT(by_block("mov.u32 %r0, %nclusterid.x;"), Each(2));
  const GridShape shape{{4, 6, 1}, {2, 3, 1}};
  EXPECT_EQ(shape.place_of_block(3, 4), (Extent{2, 5, 0}));
}

TEST(Clusters, MustDivideTheGridAndFitTheGpu) {
  TestKernel kernel = in_pairs("");
  kernel.blocks = 3;
  EXPECT_THAT(kernel.objection(), HasSubstr("not made of whole clusters"));
  kernel.blocks = 16;
  kernel.bounds = ".reqnctapercluster 16";
  EXPECT_THAT(kernel.objection(), HasSubstr("over the limit of 8"));
}

TEST(Clusters, ReadOneAnothersMemoryBetweenTwoBarriers) {
  const std::string write = "st.shared.u32 [%slot], %b;",
                    read = "ld.shared::cluster.u32 %r0, [%far];";
  EXPECT_THAT(by_block(write + kClusterSync + read + kClusterSync), ElementsAre(1, 0, 3, 2));
  const std::string generic =
      "cvt.u64.u32 %d0, %slot; cvta.shared.u64 %d0, %d0; mapa.u64 %d0, %d0, %peer; ld.u32 %r0, "
      "[%d0];";
  EXPECT_THAT(by_block(write + kClusterSync + generic + kClusterSync), ElementsAre(1, 0, 3, 2));
  EXPECT_THAT(finding_in_pairs(write + "bar.sync 0;" + read + kClusterSync),
              HasSubstr("may not have started"));
  EXPECT_THAT(finding_in_pairs(write + kClusterSync + read), HasSubstr("may have ended"));
  EXPECT_THAT(finding_in_pairs(kClusterSync + write + "bar.sync 0;" + read + kClusterSync),
              AllOf(StartsWith("race"), HasSubstr("of the block with rank")));
  EXPECT_THAT(finding_in_pairs(write + kClusterSync + read + write + kClusterSync),
              StartsWith("race"));
}

TEST(Clusters, ARelaxedBarrierOrdersOnlyWhatWasFenced) {
  const std::string rest = std::string("barrier.cluster.arrive.relaxed; barrier.cluster.wait;") +
                           "ld.shared::cluster.u32 %r0, [%far];" + kClusterSync;
  EXPECT_THAT(finding_in_pairs("st.shared.u32 [%slot], %b;" + rest), StartsWith("race"));
  EXPECT_EQ(finding_in_pairs("st.shared.u32 [%slot], %b; fence.acq_rel.cluster;" + rest), "");
  EXPECT_THAT(finding_in_pairs("st.shared.u32 [%slot], %b; fence.acq_rel.cta;" + rest),
              StartsWith("race"));
}

TEST(Clusters, WhatLiesBetweenAnArrivalAndItsWaitIsNotOrdered) {
  const std::string body =
      std::string("st.shared.u32 [%slot], 1; barrier.cluster.arrive; /*late*/") +
      "barrier.cluster.wait; ld.shared::cluster.u32 %r0, [%far];" + kClusterSync;
  EXPECT_EQ(finding_in_pairs(body), "");
  EXPECT_THAT(finding_in_pairs(replaced(body, "/*late*/", "st.shared.u32 [%slot], 2;")),
              StartsWith("race"));
}

TEST(Clusters, SumInAnotherBlocksMemory) {
  const std::string add = std::string("st.shared.u32 [%slot], 7;") + kClusterSync +
                          "red.shared::cluster.add.u32 [%far], %b;",
                    read = "ld.shared.u32 %r0, [%slot];";
  EXPECT_THAT(by_block(add + kClusterSync + read), ElementsAre(8, 7, 10, 9));
  EXPECT_THAT(finding_in_pairs(add + "bar.sync 0;" + read + kClusterSync), StartsWith("race"));
  const std::string both = add + "red.relaxed.cluster.shared.add.u32 [%slot], 1;" + kClusterSync;
  EXPECT_EQ(finding_in_pairs(both), "");
  EXPECT_THAT(finding_in_pairs(replaced(both, "relaxed.cluster", "relaxed.cta")),
              StartsWith("race"));
}

TEST(Clusters, AnAddressInAnotherBlockNeedsAnInstructionThatReachesIt) {
  EXPECT_THAT(finding_in_pairs(
                  "mapa.shared::cluster.u32 %far, %slot, 5; ld.shared::cluster.u32 %r0, [%far];"),
              HasSubstr("an address in the block with rank 5"));
}

TEST(Clusters, TheirBarrierOrdersGlobalMemoryForThemAlone) {
  const auto reading = [](int other) {
    return fmt::format(
        "st.global.u32 [%out+1024], %b; {} xor.b32 %r1, %b, {};"
        "mad.wide.u32 %d0, %r1, 256, %own; ld.global.u32 %r0, [%d0+1024];",
        kClusterSync, other);
  };
  const std::string use = "st.global.u32 [%out], %r0;";
  EXPECT_THAT(by_block(reading(1)), ElementsAre(1, 0, 3, 2));
  EXPECT_THAT(finding_in_pairs(reading(2) + use), StartsWith("race"));
  EXPECT_THAT(finding_in_pairs(replaced(reading(1), kClusterSync, "bar.sync 0;") + use),
              StartsWith("race"));
}

TEST(Clusters, ABarrierThatAWarpNeverReachesIsADeadlock) {
  EXPECT_THAT(finding_in_pairs(std::string("setp.eq.u32 %p2, %rank, 0; @%p2 bra meet;") +
                               "@%p0 mbarrier.init.shared.b64 [gates], 1; bar.sync 0;" +
                               wait_for("gates", 0) + "meet:" + kClusterSync),
              StartsWith("hang"));
  EXPECT_THAT(finding_in_pairs("barrier.cluster.wait;"), HasSubstr("has not arrived"));
}

std::string expecting(int bytes) {
  return fmt::format(
      "@%p0 mbarrier.init.shared.b64 [gates], 1; {}"
      "@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [gates], {};",
      kClusterSync, bytes);
}

// Each block fetches half of the tile for both.
TEST(Clusters, AMulticastReachesTheBlocksOfItsMask) {
  const std::string body =
      expecting(256) +
      "mov.u32 %r1, tile; mad.lo.u32 %r1, %peer, 128, %r1; mad.wide.u32 %d0, %b, 128, %base;"
      "@%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%r1], [%d0+1024], 128, [gates], 3;" +
      wait_for("gates", 0) + "ld.shared.u32 %r0, [%slot];";
  EXPECT_THAT(by_block(body), ElementsAre(293, 293, 357, 357));
  EXPECT_THAT(finding_in_pairs(replaced(body, "], 3;", "], %rank;")), HasSubstr("names no block"));
  EXPECT_THAT(finding_in_pairs(replaced(body, "], 3;", "], 7;")),
              HasSubstr("rank 2, in a cluster of 2"));
  EXPECT_THAT(finding_in_pairs(replaced(body, "], 3;", "], 1;")),
              AllOf(StartsWith("hang"), HasSubstr("bytes")));
  EXPECT_NE(in_pairs(replaced(body, kClusterSync, "bar.sync 0;")).objection(), "");
}

TEST(Clusters, AnAsynchronousStoreLandsWhenItIsWaitedFor) {
  const std::string store =
      expecting(256) +
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%far], %b, [%gate];";
  const std::string read = "ld.shared.u32 %r0, [%slot];";
  EXPECT_THAT(by_block(store + wait_for("gates", 0) + read), ElementsAre(1, 0, 3, 2));
  EXPECT_THAT(finding_in_pairs(store + kClusterSync + read),
              HasSubstr("asynchronous store may still be writing"));
}

TEST(Clusters, WhatAnotherBlockStoredNeedsAProxyFenceForThisOne) {
  const std::string copy_out =
      "bar.sync 0; @%p0 cp.async.bulk.global.shared::cta.bulk_group [%out], [tile], 256;"
      "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;";
  const std::string fence = "fence.proxy.async.shared::cta;";
  const std::string late =
      expecting(256) +
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%far], %b, [%gate];" +
      wait_for("gates", 0) + fence + copy_out;
  EXPECT_EQ(finding_in_pairs(late), "");
  EXPECT_THAT(finding_in_pairs(replaced(late, fence)), HasSubstr("no fence.proxy.async"));
  const std::string plain =
      kClusterSync + ("st.shared::cluster.u32 [%far], %b;" + fence) + kClusterSync + copy_out;
  EXPECT_THAT(finding_in_pairs(plain), HasSubstr("no fence.proxy.async"));
  EXPECT_EQ(finding_in_pairs(replaced(plain, "async.shared::cta;", "async.shared::cluster;")), "");
}

TEST(Clusters, ACopyBetweenBlocksOwnsItsSourceUntilItLands) {
  const std::string copy =
      "st.shared.u32 [%slot], %b; fence.proxy.async;" + expecting(256) +
      "@%p0 cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes"
      " [%far+256], [tile], 256, [%gate];" +
      wait_for("gates", 0) + "ld.shared.u32 %r0, [%slot+256];";
  EXPECT_THAT(by_block(copy + kClusterSync), ElementsAre(1, 0, 3, 2));
  EXPECT_THAT(finding_in_pairs(copy), StartsWith("race"));
  EXPECT_THAT(finding_in_pairs(copy + "st.shared.u32 [%slot], 9;" + kClusterSync),
              StartsWith("race"));
}

TEST(BulkReductions, OfSeveralBlocksAddUp) {
  const std::string body =
      "cvt.rn.f32.u32 %r0, %t; st.shared.u32 [%slot], %r0; fence.proxy.async; bar.sync 0;"
      "@%p0 cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%base], [tile], 256;"
      "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;";
  TestKernel kernel = in_pairs(body);
  kernel.run();
  EXPECT_EQ(float_of(kernel.memory[9]), 36);
  EXPECT_THAT(finding_in_pairs(
                  body + "bar.sync 0; ld.global.u32 %r0, [%own]; st.global.u32 [%out+1024], %r0;"),
              StartsWith("race"));
}

// Each cluster adds 1 to the word of every cluster whose work it does.
TEST(ClusterLaunchControl, GivesEachClustersWorkToOneCluster) {
  TestKernel kernel = in_pairs(
      "@%p0 mbarrier.init.shared.b64 [gates], 1; mov.u32 %r0, %b; mov.u32 %r2, 0; mov.u32 %r3, 0;"
      "or.b32 %r1, %t, %rank; setp.eq.u32 %p2, %r1, 0; .reg .b128 answer;"
      "next: mad.wide.u32 %d0, %r0, 4, %base; @%p2 red.global.add.u32 [%d0], 1;"
      "@%p2 red.global.add.u32 [%base+4], %r3; mov.u32 %r3, 1;"
      "@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [gates], 16;" +
      std::string(kClusterSync) +
      "@%p2 clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes"
      ".multicast::cluster::all.b128 [tile], [gates];"
      "again: mbarrier.try_wait.parity.shared.b64 %p1, [gates], %r2; @!%p1 bra again;"
      "xor.b32 %r2, %r2, 1; ld.shared.b128 answer, [tile]; bar.sync 0;"
      "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %p3, answer;"
      "clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %r0, answer; @%p3 bra next;");
  kernel.gpu = "sm_100";
  kernel.blocks = 200;
  kernel.run();
  for (int block = 0; block < 200; block += 2) EXPECT_EQ(kernel.memory[block], 1) << block;
  EXPECT_THAT(kernel.memory[1], AllOf(::testing::Gt(0), ::testing::Lt(99)));  // those taken over
  const std::string body = kernel.body;
  kernel.body = body + "st.global.u32 [%base+2048], %r0;";
  EXPECT_THAT(kernel.objection(), HasSubstr("a cancellation that failed"));
  kernel.body = replaced(body, "@%p3 bra next;", "mov.u32 %r0, %b; bra next;");
  EXPECT_THAT(kernel.objection(), HasSubstr("after it has seen one fail"));
}

TEST(CooperativeLaunches, HaveAWorkspaceAndMustFitTheGpu) {
  TestKernel kernel{
      "mov.u32 %r1, %envreg1; mov.u32 %r2, %envreg2; mov.b64 %d0, {%r2, %r1};"
      "red.add.u32 [%d0+4], 1;"};
  EXPECT_THAT(kernel.objection(), StartsWith("memory"));
  kernel.is_cooperative = true;
  EXPECT_EQ(kernel.objection(), "");
  kernel.blocks = 108 * 32 + 1;
  EXPECT_THAT(kernel.objection(), HasSubstr("more than the 3456 that run at once"));
}

}  // namespace
}  // namespace kernvet::cuda::ptx
