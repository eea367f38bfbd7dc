#include "optimized/cuda/blocks/tile_plan.h"

#include <set>

#include "testing/helpers.h"

namespace kernvet::cuda {
namespace {

using ::testing::HasSubstr;

TileRequest request_of(DType dtype, Index width, const TileOverrides& overrides = {}) {
  return {.precision = TilePrecision::of({dtype}),
          .head_dim = width,
          .value_dim = width,
          .overrides = overrides};
}

TEST(TilePlan, EveryProblemHasAKernelOnEveryGpuAndEveryKernelAProblem) {
  std::set<int> used;
  for (const Gpu& gpu : known_gpus()) {
    for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
      for (int width = 1; width <= 256; width += 17) {
        for (int switches = 0; switches < 32; ++switches) {
          TileRequest request = request_of(dtype, width);
          request.pass = (switches & 1) != 0 ? Pass::backward : Pass::forward;
          request.bias = (switches & 2) != 0;
          request.dropout = (switches & 4) != 0;
          request.rows = (switches & 8) != 0 ? 4 : 4096;
          request.lean = (switches & 16) != 0;
          if (switches == 16 && gpu.arch == 90 && dtype != DType::f32)
            used.insert(plan_tiles(request_of(dtype, width, {Algorithm::warp_specialized}), gpu)
                            .kernel.value());
          const TilePlan plan = plan_tiles(request, gpu);
          EXPECT_TRUE(plan.shape.loop == Loop::general ||
                      (request.lean && !request.bias && !request.dropout));
          EXPECT_LE(plan.shared.end, gpu.shared_per_block);
          used.insert(plan.kernel.value());
        }
      }
    }
  }
  EXPECT_EQ(used.size(), kBuiltTiles.size());
}

TEST(TilePlan, DerivesWarpsAndSharedMemoryFromOverrides) {
  const TileOverrides split_rows{
      .queries = 32, .keys = 128, .k_step = 16, .warp_queries = 32, .warp_keys = 32, .stages = 1};
  const TilePlan plan = plan_tiles(request_of(DType::f32, 128, split_rows), gpu_named("sm_90"));
  EXPECT_EQ(plan.threads(), 128);
  EXPECT_EQ(plan.shared.end, 4 * (32 * 128 + 2 * 128 * 128 + 32 * 128 + 2 * 32 * 128 / 32));
  EXPECT_FALSE(plan.kernel);
}

TEST(TilePlan, MarksTheWarpSpecializedOne) {
  const TilePlan plan =
      plan_tiles(request_of(DType::bf16, 128, {Algorithm::warp_specialized}), gpu_named("sm_90"));
  EXPECT_THAT(describe(plan), HasSubstr("256 consumer + 128 producer"));
  EXPECT_EQ(plan.stages, 2);
  EXPECT_EQ(kBuiltTiles[plan.kernel.value()].loop, Loop::warp_specialized);
}

TEST(TilePlan, RefusesWithTheNumbers) {
  const auto plan = [](const TileOverrides& overrides) {
    plan_tiles(request_of(DType::bf16, 256, overrides), gpu_named("sm_89"));
  };
  EXPECT_THAT([&] { plan({.stages = 3}); }, ::testing::ThrowsMessage<Unsupported>(HasSubstr(
                                                "131072 bytes of shared memory (limit 101376)")));
  EXPECT_THAT(testing::rejection([&] { plan({.keys = 40}); }), HasSubstr("BN is 40"));
  EXPECT_THAT(testing::rejection([&] { plan({.warp_queries = 48}); }),
              HasSubstr("does not divide"));
}

TEST(Divisor, IsExactUpToTheLargestInt) {
  for (const int divisor : {1, 2, 3, 7, 641, 1100, 65537, (1 << 29) - 1}) {
    const int last = std::numeric_limits<int>::max();
    for (const int n :
         {0, divisor - 1, divisor, last / divisor * divisor - 1, last / divisor * divisor, last})
      EXPECT_EQ(Divisor::of(divisor).quotient(n), n / divisor);
  }
}

}  // namespace
}  // namespace kernvet::cuda
