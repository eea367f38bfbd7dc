// What the CPU kernels promise beyond being within their allowances.
#include "properties/backends/cpu_backend.h"
#include "optimized/cpu/ops/attention.h"
#include "optimized/cpu/ops/layer.h"
#include "optimized/cpu/runtime/parallel.h"
#include "properties/judge/judge.h"
#include "properties/ops/attention/op.h"
#include "reference/numerics/number_format.h"
#include "testing/cases.h"

namespace kernvet::testing {
namespace {

class Threads : public ::testing::TestWithParam<const char*> {};

TEST_P(Threads, DoNotChangeABit) {
  const Case inputs = inputs_of(GetParam());
  cpu::set_threads(1);
  const Case alone = on_cpu(inputs);
  EXPECT_TRUE(judge(alone).ok());
  for (const int threads : {1, 2, 3, 7, 40}) {
    cpu::set_threads(threads);
    const Case shared = on_cpu(inputs);
    for (const std::string_view name : alone.stored_outputs()) {
      EXPECT_TRUE(bits_of(alone[name]) == bits_of(shared[name]))
          << name << " on " << threads << " threads";
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    Attention, Threads,
    ::testing::Values(
        "attention Hq=4 Sq=700 Sk=300 D=24 Dv=40 backward=true causal=true bias=K sinks=true",
        "attention B=3 Hq=6 Hkv=6 Sq=150 Sk=150 D=16 Dv=16 backward=true dropout_p=0.2 bias=1HQK",
        "attention B=3 Hq=6 Hkv=2 Sq=400 Sk=200 D=8 Dv=8 backward=true layout=thd "
        "lengths_q=400,3,0 window=70,9 dtype=bf16",
        "attention Hq=4 Sq=1 Sk=9000 D=32 Dv=32"));

INSTANTIATE_TEST_SUITE_P(
    LayerOps, Threads,
    ::testing::Values(
        "rmsnorm T=900 E=130 backward=true", "swiglu T=300 F=130 backward=true",
        "rope B=2 H=3 S=100 D=16 backward=true",
        "linear T=600 K=300 N=1100 bias=true backward=true", "quantize R=700 C=200 block=300,64",
        "scaled_matmul M=100 K=300 N=200 a_block=1,32",
        "layer T=300 E=64 D=8 F=96 pairs=4 num_heads=4 num_kv_heads=1 backward=true"));

// Few rows against keys that are split into parts, some of which see nothing.
INSTANTIATE_TEST_SUITE_P(
    Decode, Threads,
    ::testing::Values(
        "attention B=2 Hq=4 Sq=2 Sk=5000 D=32 Dv=16 sinks=true seqlens_k=5000,0 backward=true",
        "attention Hq=3 Sq=3 Sk=4100 D=24 Dv=8 mask=QK hide=tiles dropout_p=0.3 dtype=bf16",
        "attention Hq=2 Sk=3000 D=16 Dv=16 window=40,0 values=extreme"));

// Each way to cut a product, with ragged ends; and attention's backward as a pipeline.
INSTANTIATE_TEST_SUITE_P(
    Inference, Threads,
    ::testing::Values(
        "linear T=1 K=2100 N=1101 bias=true", "linear T=7 K=1031 N=515 dtype=f16",
        "linear T=4 K=700 N=900 dtype=bf16", "linear T=45 K=1300 N=2203 bias=true",
        "linear T=45 K=2600 N=403 dtype=bf16", "linear T=301 K=600 N=333 dtype=bf16",
        "linear T=700 K=500 N=600 backward=true dtype=bf16",
        "scaled_matmul M=3 K=640 N=700 b_block=128,128",
        "quantize R=300 C=1100 block=1,32 scale_rule=e8m0 dtype=bf16",
        "attention Hq=9 Hkv=3 Sk=2300 D=64 Dv=64 dtype=f16",
        "attention Hq=1 Sq=1100 Sk=1100 D=16 Dv=16 causal=true backward=true",
        "attention Hq=3 Sq=300 Sk=1500 D=8 Dv=24 window=601,50 dropout_p=0.1 backward=true",
        "attention B=2 Hq=1 Sq=400 Sk=900 D=8 Dv=8 seqlens_k=900,70 backward=true"));

// Weights that are read with their scales where they lie, and pages whose heads share a task.
INSTANTIATE_TEST_SUITE_P(
    InPlace, Threads,
    ::testing::Values("scaled_matmul M=1 K=2102 N=603 b_block=1,0 scales=spread",
                      "scaled_matmul M=1 K=2102 N=603 b_block=1,32 b_format=e2m1 scale_rule=mx",
                      "scaled_matmul M=7 K=1090 N=301 a_format=e2m1 b_format=e2m1 a_block=1,16 "
                      "b_block=1,16 scale_rule=nvfp4",
                      "scaled_matmul M=40 K=1090 N=301 a_format=e2m1 b_format=e2m1 a_block=1,16 "
                      "b_block=1,16 scale_rule=nvfp4",
                      "quantize R=70 C=1102 format=e2m1 scale_rule=nvfp4 dtype=f16 values=ties",
                      "quantize R=70 C=1101 block=1,16 format=e5m2fnuz dtype=bf16 values=specials",
                      "attention B=3 Hq=24 Hkv=6 Sk=2300 D=32 Dv=16 paged=true page=16 "
                      "seqlens_k=2300,0,77 sinks=true",
                      "attention B=2 Hq=8 Hkv=8 Sq=2 Sk=900 D=16 Dv=16 paged=true page=7 "
                      "layout=bshd causal=true dtype=bf16",
                      "attention B=2 Hq=8 Hkv=4 Sk=900 D=24 Dv=16 paged=true page=16"));

// Outputs of 24 MiB are written around the cache, where their rows are aligned.
INSTANTIATE_TEST_SUITE_P(Streamed, Threads,
                         ::testing::Values("rmsnorm T=3072 E=2048 backward=true",
                                           "swiglu T=3072 F=2048 backward=true",
                                           "swiglu T=3072 F=2049",
                                           "rope H=16 S=3072 D=128 rotary_dim=96"));

TEST(AttentionScratch, IsLinearInSequenceLength) {
  const auto bytes_at = [](const std::string& length) {
    const Case call = on_cpu(inputs_of(
        "attention Hq=2 D=8 Dv=8 backward=true window=16,0 bias=K Sq=" + length + " Sk=" + length));
    cpu::Workspace workspace;
    cpu::attention_forward(attention_args(call), workspace);
    cpu::attention_backward(attention_args(call), workspace);
    return workspace.bytes();
  };
  EXPECT_LE(bytes_at("50000"), 10 * bytes_at("5000"));
}

class ManyCores : public ::testing::TestWithParam<const char*> {};

// A pipeline has fewer tasks as it fills and drains, and small stages, such as a merge, are one.
TEST_P(ManyCores, AllHaveWork) {
  static std::vector<Index> stages;
  Case call = inputs_of(GetParam());
  add_outputs(call, {});
  const int threads = cpu::threads();
  cpu::set_threads(64);
  cpu::task_observer = [](Index tasks) { stages.push_back(tasks); };
  cpu::LayerWorkspace saved;
  for (const bool backward : {false, true}) {
    if (backward && !is_backward(call)) break;
    stages.clear();
    run_cpu_pass(call, backward, saved);
    std::erase(stages, 1);
    const auto full = std::ranges::count_if(stages, [](Index tasks) { return tasks >= 64; });
    EXPECT_GT(2 * full, std::ssize(stages)) << ::testing::PrintToString(stages);
  }
  cpu::task_observer = nullptr;
  cpu::set_threads(threads);
}

INSTANTIATE_TEST_SUITE_P(
    Large, ManyCores,
    ::testing::Values("attention Hq=8 Hkv=1 Sq=4096 Sk=4096 D=16 Dv=16 causal=true backward=true",
                      "attention Hq=8 Hkv=8 Sq=2048 Sk=2048 D=16 Dv=16 backward=true",
                      "attention Hq=32 Hkv=8 Sk=8192 D=32 Dv=32", "linear T=1 K=1024 N=4096",
                      "linear T=48 K=512 N=4096", "linear T=1024 K=1024 N=1024 backward=true",
                      "scaled_matmul M=1024 K=256 N=1024", "rmsnorm T=2048 E=1024 backward=true",
                      "layernorm T=2048 E=1024 backward=true", "swiglu T=2048 F=1024 backward=true",
                      "rope H=8 S=2048 D=128 backward=true", "quantize R=2048 C=1024",
                      "quantize R=2048 C=1024 block=128,128",
                      "cross_entropy T=64 V=32000 backward=true",
                      "grouped_matmul G=8 T=2048 K=512 N=512 backward=true"));

TEST(CpuBackend, KeepsSmallWorkOnTheCallingThread) {
  static Index most = 0;
  cpu::task_observer = [](Index tasks) { most = std::max(most, tasks); };
  for (const char* small : {"rmsnorm T=1 E=3584", "linear T=1 K=128 N=128", "swiglu T=2 F=1536",
                            "attention Hq=4 Hkv=4 Sk=32 D=64 Dv=64"})
    on_cpu(inputs_of(small));
  cpu::task_observer = nullptr;
  EXPECT_EQ(most, 1);
}

// The bf16 dot instruction would read the subnormal as 0.
TEST(CpuBackend, KeepsASubnormalBf16ThatALargeFactorMakesCount) {
  for (const char* rows : {"2", "7", "20", "300"}) {
    for (const auto& [tiny, huge] : {std::pair("x", "weight"), std::pair("weight", "x")}) {
      const Case call = inputs_of(std::string("linear K=70 N=101 dtype=bf16 T=") + rows);
      const Tensor &small = call.tensors.at(tiny), &large = call.tensors.at(huge);
      std::fill_n(small.as<std::uint16_t>(), small.elements(), 0);
      std::fill_n(large.as<std::uint16_t>(), large.elements(), 0x7E80);  // 2^126
      small.as<std::uint16_t>()[small.elements() - 1] = 0x0040;          // 2^-127
      EXPECT_EQ(reference::read_all(on_cpu(call)["out"]).back(), 0.5) << tiny << rows;
    }
  }
}

TEST(CpuBackend, TakesRowsMaskedWithTheLowestFloat) {
  const Case call =
      inputs_of("attention Sq=40 Sk=9 D=8 Dv=8 bias=QK bias_hides=lowest hide=rows backward=true");
  EXPECT_TRUE(judge(on_cpu(call)).ok());
}

TEST(CpuBackend, RefusesFloat64) {
  EXPECT_THROW(on_cpu(inputs_of("attention dtype=f64")), Unsupported);
}

}  // namespace
}  // namespace kernvet::testing
