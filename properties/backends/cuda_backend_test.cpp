// What random cases do not reach: settings of the CUDA API, and what the emulator counts.
#include <fmt/core.h>
#include <sys/mman.h>

#include "optimized/cuda/emulated/emulator.h"
#include "optimized/cuda/ops/attention.h"
#include "optimized/cuda/ops/cross_entropy.h"
#include "optimized/cuda/ops/layernorm.h"
#include "optimized/cuda/ops/linear.h"
#include "optimized/cuda/ops/quantize.h"
#include "optimized/cuda/ops/rmsnorm.h"
#include "optimized/cuda/ops/rope.h"
#include "optimized/cuda/ops/swiglu.h"
#include "properties/judge/judge.h"
#include "properties/judge/verdict_text.h"
#include "properties/ops/attention/op.h"
#include "properties/ops/cross_entropy/op.h"
#include "properties/ops/layernorm/op.h"
#include "properties/ops/linear/op.h"
#include "properties/ops/quantize/op.h"
#include "properties/ops/rmsnorm/op.h"
#include "properties/ops/rope/op.h"
#include "properties/ops/swiglu/op.h"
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

  static void run_on(cuda::Device& any, const std::function<void(Queue)>& ops) {
    const Index bytes = Queue::workspace_bytes(any, ops);
    const SharedMemory workspace(bytes + 1);
    ops(Queue(any, nullptr, {workspace.data(), bytes}));
  }
  void run(const std::function<void(Queue)>& ops) { run_on(device, ops); }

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
  for (const char* sizes :
       {"Sq=130 D=64 Dv=64", "Sq=130 D=128 Dv=128", "Sq=3 D=64 Dv=64", "Sq=3 D=128 Dv=128",
        "Sq=130 D=128 Dv=128 softcap=9", "Sq=3 D=128 Dv=128 bias=QK dropout_p=0.1"}) {
    EXPECT_EQ(failures(attend(std::string("dtype=bf16 Sk=130 causal=true backward=true ") + sizes)),
              "");
    EXPECT_EQ(device.executor.counts.bank_conflicts, 0) << sizes;
  }
  const Case call = blank("linear dtype=f16 T=128 K=128 N=128 backward=true");
  run([&](Queue queue) {
    EXPECT_EQ(cuda::linear_forward(linear_args(call), queue), cuda::GemmPath::own);
    cuda::linear_backward(linear_args(call), queue);
  });
  EXPECT_EQ(device.executor.counts.bank_conflicts, 0);
  EXPECT_GT(device.executor.counts.tensor_core_steps, 0);
}

struct NamingEmulator : cuda::Emulator {
  using Emulator::Emulator;
  void launch(const cuda::Launch& launch, const void* params, void* stream) override {
    launched.push_back(launch.kernel);
    Emulator::launch(launch, params, stream);
  }
  std::vector<cuda::KernelId> launched;
};

TEST_F(Cuda, LeanLoopsTakeAlignedRowsAndAreRightOnEveryGpu) {
  for (const char* fields :
       {"dtype=bf16 Hq=3 Sq=70 Sk=200 D=128 Dv=104 causal=true sinks=true",
        "dtype=f16 B=2 Sq=150 Sk=330 D=56 Dv=64 window=70,3 seqlens_k=330,131",
        "dtype=f16 layout=thd B=3 Sq=70 Sk=90 lengths_q=70,0,3 lengths_k=5,7,90 D=256 Dv=136"}) {
    for (const cuda::Gpu& gpu : cuda::known_gpus()) {
      NamingEmulator own(gpu);
      Case call = blank(std::string("attention backward=true ") + fields);
      call.tensors.erase("keep_out");  // its shape would need the longest length
      run_on(own, [&](Queue queue) {
        cuda::attention_forward(attention_args(call), queue);
        cuda::attention_backward(attention_args(call), queue);
      });
      EXPECT_EQ(failures(call), "") << fields;
      EXPECT_EQ(own.executor.counts.bank_conflicts, 0) << fields;
      const auto is_lean = [](const cuda::KernelId& kernel) {
        return cuda::kBuiltTiles[kernel.variant].loop == cuda::Loop::lean;
      };
      // An sm_89 and an sm_120 have too little shared memory for the widest lean backward.
      EXPECT_EQ(std::ranges::count_if(own.launched, is_lean),
                (gpu.arch == 89 || gpu.arch == 120) && call["q"].shape[-1] == 256 ? 1 : 2)
          << fields << gpu.arch;
    }
  }
}

TEST_F(Cuda, HugeScoresAreNotFoldedIntoTheExponent) {
  for (const char* scale : {"30", "1e6", "1e20"}) {
    EXPECT_EQ(failures(attend(
                  std::string("dtype=bf16 Sq=70 Sk=140 D=64 Dv=64 backward=true scale=") + scale)),
              "");
  }
}

TEST_F(Cuda, FewRowsSplitTheDepthIfTheWorkspaceHasRoom) {
  for (const char* fields : {"dtype=bf16 T=3 K=2056 N=130 bias=true", "dtype=f32 T=1 K=1027 N=5"}) {
    const Case call = blank(std::string("linear ") + fields);
    const auto multiply = [&](Queue queue) { cuda::linear_forward(linear_args(call), queue); };
    NamingEmulator own(device.gpu());
    run_on(own, multiply);
    EXPECT_EQ(own.launched.back().name, "GemmCombine");
    EXPECT_EQ(failures(call), "");
    multiply(Queue(own, nullptr, {}));
    EXPECT_EQ(own.launched.back().name, "Gemm");
    EXPECT_EQ(failures(call), "");
  }
  const Backend backend = load_builtin_backend("cuda-emulated:sm_89");
  EXPECT_EQ(failures(with_outputs(
                inputs_of("scaled_matmul M=2 K=1680 N=9 a_block=1,32 b_block=1,128"), backend)),
            "");
}

TEST_F(Cuda, NormsHoldDenseRowsOfEachTypeInRegisters) {
  for (const char* sizes : {"dtype=f32 T=70 E=8", "dtype=f16 T=9 E=1000", "dtype=bf16 T=3 E=2056",
                            "dtype=bf16 T=10 E=8192"}) {
    NamingEmulator own(device.gpu());
    const Case plain = blank(std::string("rmsnorm backward=true ") + sizes),
               fused = blank(
                   std::string("rmsnorm backward=true residual=true d_residual_out=true ") + sizes),
               centered =
                   blank(std::string("layernorm backward=true gamma=true beta=true ") + sizes);
    run_on(own, [&](Queue queue) {
      for (const Case* call : {&plain, &fused}) {
        cuda::rmsnorm_forward(rmsnorm_args(*call), queue);
        cuda::rmsnorm_backward(rmsnorm_args(*call), queue);
      }
      cuda::layernorm_forward(layernorm_args(centered), queue);
      cuda::layernorm_backward(layernorm_args(centered), queue);
    });
    EXPECT_EQ(failures(plain) + failures(fused) + failures(centered), "") << sizes;
    EXPECT_EQ(std::ranges::count_if(
                  own.launched, [](const auto& each) { return each.name.starts_with("Dense"); }),
              6);
  }
}

// The sizes give teams within a warp, of several warps, and rows of several pieces with a short
// last.
TEST_F(Cuda, TheOtherRowOpsTakeTheDensePathToo) {
  NamingEmulator own(cuda::gpu_named("sm_89"));
  const auto expect_dense = [&](const std::string& descriptor, Index launches, const auto& ops) {
    const Case call = blank(descriptor);
    own.launched.clear();
    run_on(own, [&](Queue queue) { ops(call, queue); });
    EXPECT_EQ(failures(call), "") << descriptor;
    const auto is_dense = [](const auto& each) { return each.name.starts_with("Dense"); };
    EXPECT_EQ(std::ranges::count_if(own.launched, is_dense), launches) << descriptor;
  };
  for (const auto& [type, rows, width] :
       {std::tuple("f32", 70, 16), {"f16", 5, 2064}, {"bf16", 3, 16400}}) {
    for (const char* options :
         {"activation=silu limit=1.5 up_offset=1 alpha=1.702", "values=edges", "activation=gelu",
          "activation=gelu_tanh values=wide", "activation=relu2"}) {
      expect_dense(
          fmt::format("swiglu backward=true dtype={} T={} F={} {}", type, rows, width, options), 2,
          [](const Case& call, Queue queue) {
            cuda::swiglu_forward(swiglu_args(call), queue);
            cuda::swiglu_backward(swiglu_args(call), queue);
          });
    }
    for (const char* options :
         {"ignored=some label_smoothing=0.1 z_loss=0.01", "values=masked reduction=none"}) {
      expect_dense(fmt::format("cross_entropy backward=true dtype={} T={} V={} {}", type, rows,
                               width, options),
                   2, [](const Case& call, Queue queue) {
                     cuda::cross_entropy_forward(cross_entropy_args(call), queue);
                     cuda::cross_entropy_backward(cross_entropy_args(call), queue);
                   });
    }
    for (const char* options : {"D=16", "D=80 interleaved=true", "D=128 layout=bshd tables=f32"}) {
      expect_dense(fmt::format("rope backward=true dtype={} B=2 H={} S=3 {}", type, rows, options),
                   2, [](const Case& call, Queue queue) {
                     cuda::rope_forward(rope_args(call), queue);
                     cuda::rope_backward(rope_args(call), queue);
                   });
    }
    for (const char* options :
         {"block=1,32 scale_rule=mx values=blocks", "block=1,2048 values=ties format=e5m2",
          "block=1,128 values=specials", "given_scale=true scales=small values=specials",
          "given_scale=true block=2,16 scales=spread values=ties", "history=4 values=ties"}) {
      expect_dense(
          fmt::format("quantize dtype={} R={} C={} {}", type, rows, width, options), 1,
          [](const Case& call, Queue queue) { cuda::quantize(quantize_args(call), queue); });
    }
  }
}

TEST_F(Cuda, AnEmptyTensorStillGetsItsScale) {
  NamingEmulator own(cuda::gpu_named("sm_89"));
  for (const char* sizes : {"R=0 C=8", "R=0 C=8 given_scale=true", "R=0 C=8 history=4"}) {
    const Case call = blank(std::string("quantize ") + sizes);
    run_on(own, [&](Queue queue) { cuda::quantize(quantize_args(call), queue); });
    EXPECT_EQ(failures(call), "") << sizes;
  }
}

TEST_F(Cuda, HiddenTilesAreSkipped) {
  const auto steps = [&](const std::string& masking) {
    device.executor.counts = {};
    attend("dtype=bf16 Sq=1024 Sk=1024 D=64 Dv=64 backward=true " + masking);
    return static_cast<double>(device.executor.counts.tensor_core_steps);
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
  EXPECT_EQ(device.executor.counts.launches, 0);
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
