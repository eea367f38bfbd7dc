#include "optimized/cuda/emulated/emulator.h"

#include <sys/mman.h>

#include "optimized/cuda/blocks/probe.h"
#include "testing/helpers.h"

namespace kernvet::cuda {
namespace {

using ::testing::HasSubstr;

// What the emulator objects to in one launch of a probe, or nothing.
std::string objection_to(const Launch& launch, Probe* probe, const char* gpu = "sm_80",
                         std::vector<ptx::Buffer> buffers = {}) try {
  Emulator emulator(gpu_named(gpu));
  emulator.buffers = std::move(buffers);
  Queue(emulator, nullptr, {}).launch(launch, ProbeParams{probe});
  return "";
} catch (const std::exception& error) {
  return error.what();
}

constexpr Launch kProbe{{"ProbeKernel"}, 1, kWarp, 16 * kWarp};

TEST(Emulator, ObeysTheLimitsOfTheGpuAndOfTheKernel) {
  const auto on = [](const char* gpu, const Launch& launch) {
    Probe probe = Probe::with_inputs();
    return objection_to(launch, &probe, gpu);
  };
  EXPECT_EQ(on("sm_89", {kProbe.kernel, 1, kWarp, 99 << 10}), "");
  EXPECT_THAT(on("sm_89", {kProbe.kernel, 1, kWarp, 100 << 10}), HasSubstr("limit of 101376"));
  EXPECT_THAT(on("sm_89", {kProbe.kernel, 1, 2 * kWarp}), HasSubstr("launch bound of 32"));
  EXPECT_THAT(on("sm_80", {{"Fp8Probe"}, 1, kWarp}), HasSubstr("compiled for sm_89"));
  EXPECT_THAT(on("sm_80", {{"Gemm", 99}, 1, kWarp}), HasSubstr("no kernel Gemm<99>"));
}

TEST(Emulator, RunsOnAnyMemoryThatIsMapped) {
  constexpr std::size_t kHalf = 1 << 16;
  auto* pages = static_cast<char*>(
      mmap(nullptr, 2 * kHalf, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  auto* across = new (pages + kHalf - 1024) Probe(Probe::with_inputs());
  ASSERT_EQ(madvise(pages, kHalf, MADV_DONTFORK), 0);  // this makes two mappings of one
  EXPECT_EQ(objection_to(kProbe, across), "");
  EXPECT_EQ(across->sum, 31 * 16);
  ASSERT_EQ(mprotect(pages + kHalf, kHalf, PROT_NONE), 0);
  EXPECT_THAT(objection_to(kProbe, across), HasSubstr("out of bounds"));
  munmap(pages, 2 * kHalf);
}

TEST(Emulator, KeepsToTheBuffersThatAreListed) {
  Probe probe = Probe::with_inputs();
  const ptx::Buffer most{"the probe", reinterpret_cast<std::uintptr_t>(&probe),
                         offsetof(Probe, largest)};
  EXPECT_THAT(objection_to(kProbe, &probe, "sm_80", {most}), HasSubstr("of the probe"));
}

TEST(Emulator, SaysWhereItLookedForThePtx) {
  const testing::TemporaryFolder folder;
  setenv("KERNVET_PTX", (folder / "nothing").c_str(), 1);
  EXPECT_THAT([] { Emulator(gpu_named("sm_80")); },
              ::testing::ThrowsMessage<Unsupported>(
                  ::testing::AllOf(HasSubstr(folder / "nothing"), HasSubstr("KERNVET_PTX"))));
  unsetenv("KERNVET_PTX");
}

}  // namespace
}  // namespace kernvet::cuda
