// What random cases do not reach: settings of the CUDA API, and what the emulator counts.
#include <sys/mman.h>

#include "emulator/source/emulator.h"
#include "optimized/cuda/ops/attention.h"
#include "optimized/cuda/ops/linear.h"
#include "optimized/cuda/ops/quantize.h"
#include "optimized/cuda/ops/rope.h"
#include "properties/judge/judge.h"
#include "properties/judge/verdict_text.h"
#include "properties/ops/attention/op.h"
#include "properties/ops/linear/op.h"
#include "properties/ops/quantize/op.h"
#include "properties/ops/rope/op.h"
#include "properties/worker/placement.h"
#include "testing/cases.h"

namespace kernvet::testing {
namespace {

using cuda::Queue;

class Cuda : public ::testing::Test {
 protected:
  static Case blank(const std::string& descriptor) {
    Case call = inputs_of(descriptor);
    add_outputs(call, {}, true);
    return call;
  }

  void run(const std::function<void(Queue)>& ops) {
    const Index bytes = Queue::workspace_bytes(device, ops);
    const SharedMemory workspace(bytes + 1);
    ops(Queue(device, nullptr, {workspace.data(), bytes}));
  }

  Case attend(const std::string& fields, const cuda::AttentionSettings& settings = {}) {
    Case call = blank("attention " + fields);
    run([&](Queue queue) {
      cuda::attention_forward(attention_args(call), queue, settings);
      if (call.has("d_out")) cuda::attention_backward(attention_args(call), queue, settings);
    });
    return call;
  }

  static std::string failures(const Case& call) { return describe_failures(judge(call), ""); }

  cuda::Emulator device{cuda::gpu_named("sm_90")};
};

TEST_F(Cuda, TensorCoreKernelsHaveNoBankConflicts) {
  device.count_conflicts = true;
  for (const char* sizes : {"Sq=130 D=64 Dv=64", "Sq=130 D=128 Dv=128", "Sq=3 D=64 Dv=64",
                            "Sq=3 D=128 Dv=128", "Sq=3 D=128 Dv=128 bias=QK dropout_p=0.1"}) {
    EXPECT_EQ(failures(attend(std::string("dtype=bf16 Sk=130 causal=true backward=true ") + sizes)),
              "");
    EXPECT_EQ(device.counts.bank_conflicts, 0) << sizes;
  }
  const Case call = blank("linear dtype=f16 T=128 K=128 N=128 backward=true");
  run([&](Queue queue) {
    EXPECT_EQ(cuda::linear_forward(linear_args(call), queue), cuda::GemmPath::own);
    cuda::linear_backward(linear_args(call), queue);
  });
  EXPECT_EQ(device.counts.bank_conflicts, 0);
  EXPECT_GT(device.counts.tensor_core_steps, 0);
}

TEST_F(Cuda, HiddenTilesAreSkipped) {
  const auto steps = [&](const std::string& masking) {
    device.counts = {};
    attend("dtype=bf16 Sq=1024 Sk=1024 D=64 Dv=64 backward=true " + masking);
    return static_cast<double>(device.counts.tensor_core_steps);
  };
  const double dense = steps("");
  EXPECT_LT(steps("causal=true"), 0.6 * dense);
  EXPECT_LT(steps("window=64,0"), 0.2 * dense);
}

TEST_F(Cuda, AnyStageAndSplitCountIsRight) {
  const std::string fields = "dtype=f16 Hq=2 Sq=70 Sk=450 D=40 Dv=24 sinks=true window=300,9 ";
  for (const int count : {1, 2, 3, 9}) {
    EXPECT_EQ(failures(attend(fields, {.tiles = {.stages = count}})), "") << count;
    EXPECT_EQ(failures(attend(fields + "backward=true",
                              {.splits = count, .tiles = {.stages = 1 + count % 2}})),
              "")
        << count;
  }
  EXPECT_THROW(attend(fields, {.tiles = {.keys = 48}}), Unsupported);
}

TEST_F(Cuda, OnlyTheDeterministicModeRepeats) {
  const auto gradients = [&](bool deterministic) {
    const Case call = attend("Hq=3 Sq=40 Sk=700 D=8 Dv=8 bias=1QK backward=true",
                             {.deterministic = deterministic});
    EXPECT_EQ(failures(call), "");
    return bits_of(call["d_q"]) + bits_of(call["d_bias"]);
  };
  EXPECT_TRUE(gradients(true) == gradients(true));
  EXPECT_FALSE(gradients(false) == gradients(false));
}

TEST_F(Cuda, DropoutIsTheCpusByValueOrByPointer) {
  const std::string fields = "B=2 Hq=4 Hkv=2 Sq=9 Sk=77 dropout_p=0.3 backward=true ";
  const Case on_host = on_cpu(inputs_of("attention " + fields + "seed=11 offset=4294967295"), true);
  const std::uint64_t seed = 11, offset = 4294967290;
  const Case by_value = attend(fields + "seed=11 offset=4294967295");
  const Case by_pointer = attend(fields + "offset=5", {.seed = &seed, .offset = &offset});
  EXPECT_EQ(bits_of(by_value["keep_out"]), bits_of(on_host["keep_out"]));
  for (const char* name : {"keep_out", "out", "d_v"})
    EXPECT_EQ(bits_of(by_pointer[name]), bits_of(by_value[name]));
}

TEST_F(Cuda, PackedSequencesNeedNoLongestLength) {
  EXPECT_THAT(rejection([&] { attend("layout=thd Sq=5", {.longest_queries = 6}); }),
              HasSubstr("longest_queries is 6"));
  Case call =
      blank("attention layout=thd B=3 Sq=70 Sk=90 lengths_q=70,0,3 lengths_k=5,7,90 backward=true");
  call.tensors.erase("keep_out");
  run([&](Queue queue) {
    cuda::attention_forward(attention_args(call), queue);
    cuda::attention_backward(attention_args(call), queue);
  });
  EXPECT_EQ(failures(call), "");
}

TEST_F(Cuda, TheHostReadsNoTensor) {
  void* forbidden = mmap(nullptr, 1 << 16, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const auto unreadable = [&](const std::string& descriptor) {
    Case call = blank(descriptor);
    call.tensors.erase("keep_out");
    for (auto& [name, tensor] : call.tensors) tensor.data = forbidden;
    return call;
  };
  const Case attention = unreadable("attention layout=thd B=2 Sk=9 seqlens_k=3,4 fp8=true");
  const Case linear = unreadable("linear fp8=true backward=true"),
             rope = unreadable("rope S=3 positions=9 tables=f32");
  const Case quantize = unreadable("quantize history=4");
  EXPECT_GT(Queue::workspace_bytes(device,
                                   [&](Queue queue) {
                                     cuda::attention_forward(attention_args(attention), queue);
                                     cuda::linear_backward(linear_args(linear), queue);
                                     cuda::rope_forward(rope_args(rope), queue);
                                     cuda::quantize(quantize_args(quantize), queue);
                                   }),
            0);
}

TEST_F(Cuda, TheWorkspaceIsLinearAndCheckedBeforeAnyLaunch) {
  const auto backward = [](const Case& call) {
    return [&](Queue queue) {
      cuda::attention_backward(attention_args(call), queue, {.deterministic = true});
    };
  };
  Case shorter = inputs_of("attention Sq=2000 Sk=2000 backward=true"),
       longer = inputs_of("attention Sq=20000 Sk=20000 backward=true");
  add_outputs(shorter, {});
  add_outputs(longer, {});
  EXPECT_LE(Queue::workspace_bytes(device, backward(longer)),
            10 * Queue::workspace_bytes(device, backward(shorter)));
  EXPECT_THAT(rejection([&] { backward(shorter)(Queue(device, nullptr, {})); }),
              HasSubstr("workspace has 0 bytes"));
  EXPECT_EQ(device.counts.launches, 0);
}

TEST_F(Cuda, RowsMaskedWithTheLowestFloatAreRight) {
  EXPECT_EQ(failures(attend("dtype=bf16 Sq=20 Sk=70 bias=QK bias_hides=lowest backward=true")), "");
}

TEST_F(Cuda, WideRowsAndLongColumnsAreRight) {
  const Backend backend = load_builtin_backend("cuda-emulated");
  for (const char* descriptor :
       {"rmsnorm T=9 E=17001 backward=true", "rmsnorm T=17001 E=3 backward=true"})
    EXPECT_EQ(failures(with_outputs(inputs_of(descriptor), backend)), "") << descriptor;
}

}  // namespace
}  // namespace kernvet::testing
