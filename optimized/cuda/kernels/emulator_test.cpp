#include "emulator/source/emulator.h"

#include <set>

#include "optimized/cuda/blocks/probe.h"
#include "optimized/cuda/kernels/global_memory.cuh"
#include "testing/helpers.h"

namespace kernvet::cuda::emulated {
namespace {

using ::testing::HasSubstr;

// What the emulator objects to in a kernel of two warps and 1,024 shared bytes.
std::string objection(const std::function<void()>& kernel,
                      Launch launch = {{"test"}, 1, 64, 1024}) {
  try {
    Emulator(gpu_named("sm_89")).run(launch, kernel);
  } catch (const DeviceError& error) {
    return error.what();
  }
  return "";
}

TEST(Emulator, CatchesAMissingBarrier) {
  const auto exchange = [](bool before_reading, bool before_reuse) {
    return objection([=] {
      store_shared(4 * thread_index(), thread_index());
      if (before_reading) sync_block();
      const int other = load_shared<int>(4 * (thread_index() ^ 32));
      if (before_reuse) sync_block();
      store_shared(4 * thread_index(), other);
    });
  };
  EXPECT_EQ(exchange(true, true), "");
  EXPECT_THAT(exchange(false, true), HasSubstr("with no barrier since"));
  EXPECT_THAT(exchange(true, false), HasSubstr("with no barrier since"));
  // Here the write comes last whichever warp runs first, as the lanes of a warp run in order.
  EXPECT_THAT(objection([] {
                if (thread_index() == 0) load_shared<int>(0);
                if (thread_index() == 1) store_shared(0, 0);
              }),
              HasSubstr("which thread 0 read with no barrier since"));
}

TEST(Emulator, LandsACopyOnlyAtItsWait) {
  const Chunk source{{1, 2, 3, 4}};
  const auto copy = [&](bool commit, int groups_left) {
    return objection([&] {
      copy_async(16 * thread_index(), &source, 8);
      if (commit) commit_copies();
      wait_copies(groups_left);
      sync_block();
      EXPECT_THAT(load_shared<Chunk>(0).words, ::testing::ElementsAre(1, 2, 0, 0));
    });
  };
  EXPECT_EQ(copy(true, 0), "");
  EXPECT_THAT(copy(true, 1), HasSubstr("has not waited for its copy"));
  EXPECT_THAT(copy(false, 0), HasSubstr("has not waited for its copy"));
}

TEST(Emulator, CatchesOverrunsAndMisalignment) {
  const Chunk source[2] = {};
  EXPECT_EQ(objection([] { load_shared<Chunk>(1008); }), "");
  EXPECT_THAT(objection([] { store_shared(1024 + 4 * thread_index(), 0); }),
              HasSubstr("outside the launch's 1024 bytes"));
  EXPECT_THAT(objection([] { load_shared<Chunk>(8); }), HasSubstr("misaligned for 16 bytes"));
  EXPECT_THAT(objection([&] { load_global<Chunk>(&source[0].words[2]); }),
              HasSubstr("misaligned for 16 bytes"));
  EXPECT_THAT(objection([&] { copy_async(0, &source[0].words[1], 16); }), HasSubstr("misaligned"));
  EXPECT_THAT(objection([] {
                Word fragments[4];
                load_matrices<false>(fragments, 8 * lane_index());
              }),
              HasSubstr("misaligned"));
}

TEST(Emulator, CatchesDivergence) {
  EXPECT_THAT(objection([] {
                if (warp_index() == 0) sync_block();
              }),
              HasSubstr("only 32 of 64 threads"));
  EXPECT_THAT(objection([] { sync_block(warp_index()); }), HasSubstr("divergent barrier"));
  EXPECT_THAT(objection([] {
                if (lane_index() > 0) shuffle(0, 1);
              }),
              HasSubstr("only some lanes"));
}

TEST(Emulator, ObeysTheTargetsLimits) {
  EXPECT_EQ(objection([] {}, {{"test"}, 1, 1024, 99 << 10}), "");
  EXPECT_THAT(objection([] {}, {{"test"}, 1, 32, 100 << 10}), HasSubstr("101376 bytes"));
  EXPECT_THAT(objection([] {}, {{"test"}, 1, 1056}), HasSubstr("up to 1024 threads"));
}

TEST(Emulator, StartsEachBlockWithNaN) {
  const auto kernel = [] {
    EXPECT_TRUE(std::isnan(load_shared<float>(4 * thread_index())));
    store_shared(4 * thread_index(), 1.0F);
  };
  EXPECT_EQ(objection(kernel, {{"test"}, 2, 32, 128}), "");
}

TEST(Emulator, OrdersWarpsByItsSeed) {
  const auto order = [](std::uint64_t seed) {
    std::vector<int> warps;
    Emulator(gpu_named("sm_80"), seed).run({{"test"}, 1, 256}, [&] {
      warps.push_back(warp_index());
    });
    return warps;
  };
  EXPECT_EQ(order(1), order(1));
  EXPECT_EQ(std::set({order(1), order(2), order(3)}).size(), 3);
}

TEST(Emulator, CountsBankConflicts) {
  const auto conflicts = [](const std::function<void()>& kernel) {
    Emulator emulator(gpu_named("sm_80"));
    emulator.count_conflicts = true;
    emulator.run({{"test"}, 1, 32, 4096}, kernel);
    return emulator.counts.bank_conflicts;
  };
  EXPECT_EQ(conflicts([] { load_shared<float>(4 * lane_index()); }), 0);
  EXPECT_EQ(conflicts([] { load_shared<float>(0); }), 0);
  EXPECT_EQ(conflicts([] { load_shared<float>(128 * lane_index()); }), 31);
  EXPECT_EQ(conflicts([] {
              Word fragments[4];
              load_matrices<false>(fragments, 128 * lane_index());
            }),
            4 * 7);
}

TEST(Emulator, TruncatesTensorCoreSums) {
  // Every element of a and b is 2^-13, or 2^-9 in FP8, so each sum gains less than its last bit.
  EXPECT_EQ(objection([] {
              const Word half = 0x08000800, code = 0x01010101;
              float c[4] = {2.5F, 2.5F, 2.5F, 5};
              mma<DType::f16, DType::f16>(c, {half, half, half, half}, half, 0x08000000);
              EXPECT_EQ(c[0], 2.5F);  // 0.75 ulp more
              mma<DType::e4m3, DType::e4m3>(c, {code, code, code, code}, code, code);
              EXPECT_EQ(c[0], 2.5F);  // 2^-13 more
            }),
            "");
}

TEST(Emulator, WidensFp8ProductsOnHopper) {
  Emulator(gpu_named("sm_90")).run({{"test"}, 1, kWarp}, [] {
    const Word code = 0x01010101;  // 2^-9
    float c[4] = {2.5F, 2048 + 0x1p-12F, 0, 0};
    mma<DType::e4m3, DType::e4m3>(c, {code, code, code, code}, code, code);
    EXPECT_EQ(c[0], 2.5F + 0x1p-13F);
    EXPECT_EQ(c[1], 2048 + 0x1p-11F);  // a tie, which the last addition rounds to even
  });
}

TEST(Probe, NamesThePrimitivesThatDiffer) {
  const auto on = [](const char* gpu) {
    Emulator emulator(gpu_named(gpu));
    Probe probe = Probe::with_inputs();
    run_probe(&probe, Queue(emulator, nullptr, {}));
    return probe;
  };
  EXPECT_THAT(on("sm_90").differences(on("sm_89")), ::testing::IsEmpty());
  EXPECT_THAT(on("sm_90").differences(on("sm_80")), ::testing::ElementsAre("mma fp8"));
  EXPECT_EQ(on("sm_90").differences(Probe::with_inputs()).size(), 12);
}

}  // namespace
}  // namespace kernvet::cuda::emulated
