#include "properties/ops/attention/op.h"

namespace kernvet {

Examples attention_examples() {
  const std::string gpt2 = "Hq=12 Hkv=12 Sq=1024 Sk=1024 D=64 Dv=64 causal=true backward=true";
  return {
      .fixture_fields = "Hq=2 Hkv=1 Sq=5 Sk=7 D=4 Dv=4 backward=true",
      .fixtures =
          {{"plain", "Hkv=2"},
           {"causal", "causal=true"},
           {"gqa", "Hq=6 Hkv=2 Sq=3 Dv=3 scale=0.3 layout=bshd"},
           {"empty_rows", "Sq=7 Sk=4 causal=true"},
           {"top_left", "causal=true align=top_left"},
           {"window", "window=2,1"},
           {"packed", "layout=thd B=3 lengths_q=5,0,2 lengths_k=7,3,4 causal=true"},
           {"padded", "B=2 Sq=3 seqlens_k=7,2 alibi=BH"},
           {"bias", "bias=1QK bias_hides=inf"},
           {"mask", "mask=HQK"},
           {"softcap", "softcap=1.5 alibi=H"},
           {"sinks", "sinks=true causal=true"},
           {"dropout", "Sk=11 dropout_p=0.25 seed=7 offset=4294967295 extras=true"},
           {"keep", "dropout_p=0.5 keep=HQK"},
           {"decode", "Sq=1 Sk=67 causal=true backward=false"},
           {"peaked", "values=peaked"},
           {"e4m3", "fp8=true head_scales=true backward=false"},
           {"e5m2", "fp8=true q_format=e5m2 k_format=e5m2 v_format=e5m2 backward=false"},
           {"paged",
            "paged=true page=4 B=2 Sq=1 Sk=11 seqlens_k=11,5 shared_pages=true backward=false"},
           {"paged_prefill",
            "paged=true page=4 B=2 Sq=3 Sk=11 layout=thd lengths_q=3,1 seqlens_k=6,11 causal=true "
            "fp8_cache=true head_scales=true backward=false"}},
      .gradient_checks =
          {"B=2 Hq=4 Hkv=2 Sq=3 Sk=5 D=3 Dv=2",
           "Hq=2 Sq=70 Sk=67 D=2 Dv=2 causal=true window=9,0 layout=bshd",
           "B=2 Hq=2 Sq=4 Sk=5 D=3 Dv=3 softcap=0.8 bias=H1K bias_hides=inf alibi=BH scale=-0.7",
           "B=2 Hq=3 Sq=4 Sk=5 D=2 Dv=3 sinks=true bias=B1Q1 mask=QK hide=rows seqlens_k=3,0",
           "Hq=2 Sq=4 Sk=11 D=2 Dv=2 dropout_p=0.3 seed=5 sinks=true",
           ("B=3 Hq=2 Sq=4 Sk=5 D=2 Dv=2 layout=thd lengths_q=4,0,2 lengths_k=3,5,1 bias=HQK "
            "keep=HQK dropout_p=0.4 align=top_left window=1,1")},
      .workload = {"Hq=4 Hkv=2 D=64 Dv=64 causal=true backward=true",
                   {"Sq", "Sk"},
                   {512, 128, 256, 1024, 2048}},
      .benchmarks =
          {{"dense_8x2048x64", "Hq=8 Hkv=8 Sq=2048 Sk=2048 D=64 Dv=64 backward=true"},
           {"dense_8x2048x128", "Hq=8 Hkv=8 Sq=2048 Sk=2048 D=128 Dv=128 backward=true"},
           {"dropout_12x1024x64", gpt2 + " dropout_p=0.1"},
           {"causal_8/2x2048x128",
            "Hq=8 Hkv=2 Sq=2048 Sk=2048 D=128 Dv=128 causal=true backward=true"},
           {"window_256_8x4096x64",
            "Hq=8 Hkv=8 Sq=4096 Sk=4096 D=64 Dv=64 causal=true window=256,0 backward=true"},
           {"causal_12x1024x64", gpt2 + " dtype=f16"},
           {"causal_12x1024x64", gpt2 + " dtype=f32"},
           {"causal_12x1024x64", gpt2 + " dtype=bf16"},
           {"decode_32/8x8192x128", "Hq=32 Hkv=8 Sq=1 Sk=8192 D=128 Dv=128"},
           {"decode_32/8x8192x128", "Hq=32 Hkv=8 Sq=1 Sk=8192 D=128 Dv=128 dtype=bf16"},
           {"paged_32/8x8192x128", "Hq=32 Hkv=8 Sq=1 Sk=8192 D=128 Dv=128 paged=true page=16"},
           {"paged_32/8x8192x128",
            "Hq=32 Hkv=8 Sq=1 Sk=8192 D=128 Dv=128 paged=true page=16 dtype=bf16"}},
      .cancelling_outputs = {"d_bias", "d_sinks"}};
}

}  // namespace kernvet
