// What the CPU kernels promise beyond being within their allowances.
#include "optimized/cpu/ops/attention.h"
#include "properties/judge/judge.h"
#include "properties/ops/attention/op.h"
#include "testing/cases.h"

namespace kernvet::testing {
namespace {

class Threads : public ::testing::TestWithParam<const char*> {};

TEST_P(Threads, DoNotChangeABit) {
  const Case inputs = inputs_of(GetParam());
  cpu::set_threads(1);
  const Case alone = on_cpu(inputs);
  EXPECT_TRUE(judge(alone).ok());
  for (const int threads : {1, 2, 3, 7}) {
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
