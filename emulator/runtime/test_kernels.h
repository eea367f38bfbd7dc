// Small kernels for the executor's tests.
#pragma once

#include <fmt/core.h>

#include "emulator/runtime/executor.h"
#include "testing/helpers.h"

namespace kernvet::cuda::ptx {

using ::testing::AllOf;
using ::testing::Each;
using testing::HasSubstr;

// The body finds its thread in %t, its block in %b, the memory's start in %base, and the thread's
// own word of it in %own. `tile` is 1024 bytes of shared memory, and %slot the thread's word of
// that.
struct TestKernel {
  std::string body;
  Word threads = 64, blocks = 1;
  std::string before;  // functions and variables
  std::vector<Word> memory = std::vector<Word>(256);
  Counts counts;
  std::string bounds;  // such as .maxntid 256
  std::string gpu = "sm_80";
  std::vector<SourceLine> suppressed;
  bool is_from_triton = false, is_cooperative = false;
  Index bytes_cut_off = 0;  // from the end of the memory

  static constexpr int kBodysLine = 9;

  void run(std::uint64_t seed = 1) {
    Module module(fmt::format(
        R"(.version 8.8
        .target {}
        .address_size 64 {}
        .visible .entry k(.param .u64 memory) {} {{
        .reg .b32 %t, %b, %slot, %r<16>; .reg .b64 %base, %own, %d<8>; .reg .b16 %h<4>; .reg .pred %p<4>;
        .shared .align 16 .b8 tile[1024]; mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x;
        ld.param.u64 %base, [memory]; mad.wide.u32 %own, %t, 4, %base;
        mov.u32 %slot, tile; mad.lo.u32 %slot, %t, 4, %slot;
        {}
        }})",
        gpu, before, bounds, body));
    const auto address = reinterpret_cast<std::uint64_t>(memory.data());
    Executor executor(gpu_named(gpu), seed);
    executor.suppressed = suppressed;
    executor.most_instructions = 2'000'000;
    executor.launch(module, "k",
                    {.blocks = {blocks, 1, 1},
                     .threads = {threads, 1, 1},
                     .arguments = {&address},
                     .buffers = {{"memory", address, 4 * std::ssize(memory) - bytes_cut_off}},
                     .is_from_triton = is_from_triton,
                     .is_cooperative = is_cooperative});
    counts = executor.counts;
  }

  // "race: ...", or empty.
  std::string objection(std::uint64_t seed = 1) try {
    run(seed);
    return "";
  } catch (const Fault& fault) {
    return std::array{"memory: ", "race: ", "error: ", "hang: "}[static_cast<int>(fault.kind)] +
           std::string(fault.what());
  } catch (const Lacking& lacking) {
    return std::string("lacking: ") + lacking.what();
  }
};

// The same kind whichever way the warps run.
inline std::string objection_to(const TestKernel& kernel) {
  const std::string first = TestKernel(kernel).objection();
  for (std::uint64_t seed = 2; seed < 8; ++seed)
    EXPECT_EQ(TestKernel(kernel).objection(seed).substr(0, 4), first.substr(0, 4)) << kernel.body;
  return first;
}
inline std::string objection_to(const std::string& body, Word threads = 64, Word blocks = 1) {
  return objection_to(TestKernel{body, threads, blocks});
}

inline std::string replaced(std::string text, std::string_view old, std::string_view with = "") {
  return text.replace(text.find(old), old.size(), with);
}

inline std::string wait_for(const char* mbarrier, int parity) {
  return fmt::format(
      "{{ again: mbarrier.try_wait.parity.shared.b64 %p1, [{}], {}; @!%p1 bra again; }}", mbarrier,
      parity);
}

// What each thread has in %r0 at the end.
inline std::vector<Word> results_of(const std::string& body, Word threads = 32,
                                    const std::string& before = "") {
  TestKernel kernel{body + " st.global.u32 [%own], %r0;", threads, 1, before};
  kernel.run();
  return {kernel.memory.begin(), kernel.memory.begin() + threads};
}

inline Word result_of(const std::string& body) { return results_of(body, 1)[0]; }

}  // namespace kernvet::cuda::ptx
