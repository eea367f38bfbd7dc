#include "optimized/cpu/attention.h"

#include <fmt/core.h>

#include <algorithm>

#include "bench/benchmarks.h"
#include "bench/harness.h"
#include "properties/core/descriptor.h"
#include "properties/core/ops/attention.h"

namespace kernvet::bench {
namespace {

// Only visible scores count: 2 products forward and 5 backward, of 2·D FLOPs a score.
double visible_scores(const Descriptor& d) {
  const Index queries = d.size("Sq"), keys = d.size("Sk"), left = d.options.integers("window")[0];
  Index scores = 0;
  for (Index i = 0; i < queries; ++i) {
    const Index seen = d.options.flag("causal") ? i + 1 + keys - queries : keys;
    scores += left < 0 ? seen : std::min(seen, left + 1);
  }
  return static_cast<double>(d.size("B") * d.size("Hq") * scores);
}

void add_case(std::string_view name, std::string_view fields) {
  const std::string descriptor = fmt::format("attention {}", fields);
  const Descriptor d = parse_descriptor(descriptor);
  const double product = 2 * visible_scores(d) * static_cast<double>(d.size("D"));
  std::vector<Pass> passes{{"forward",
                            [](const Case& call) { cpu::attention_forward(attention_args(call)); },
                            2 * product}};
  if (d.fields.flag("backward")) {
    passes.push_back({"backward",
                      [](const Case& call) { cpu::attention_backward(attention_args(call)); },
                      5 * product});
  }
  add(fmt::format("attention/{}", name), descriptor, passes);
}

}  // namespace

void add_attention() {
  const std::string gpt2 = "Hq=12 Hkv=12 Sq=1024 Sk=1024 D=64 Dv=64 causal=true backward=true";
  add_case("dense_8x2048x64", "Hq=8 Hkv=8 Sq=2048 Sk=2048 D=64 Dv=64 backward=true");
  add_case("causal_12x1024x64", gpt2);
  add_case("causal_12x1024x64_bf16", gpt2 + " dtype=bf16");
  add_case("causal_12x1024x64_f16", gpt2 + " dtype=f16");
  add_case("causal_12x1024x64_dropout", gpt2 + " dropout_p=0.1");
  add_case("causal_gqa_8/2x2048x128",
           "Hq=8 Hkv=2 Sq=2048 Sk=2048 D=128 Dv=128 causal=true backward=true");
  add_case("window_256_8x4096x64",
           "Hq=8 Hkv=8 Sq=4096 Sk=4096 D=64 Dv=64 causal=true window=256,0 backward=true");
  add_case("decode_32/8x8192x128", "Hq=32 Hkv=8 Sq=1 Sk=8192 D=128 Dv=128");
}

}  // namespace kernvet::bench
