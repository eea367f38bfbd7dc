#include "properties/ops/layernorm/op.h"

namespace kernvet {

Examples layernorm_examples() {
  const std::string affine = " gamma=true beta=true backward=true";
  return {.fixture_fields = "T=3 E=17" + affine,
          .fixtures = {{"plain", ""},
                       {"bare", "B=2 gamma=false beta=false eps=0.001"},
                       {"far_mean", "values=far_mean f32_gamma=true"}},
          .gradient_checks = {"B=2 T=3 E=7 gamma=true beta=true eps=0.1", "T=3 E=5 values=offset"},
          .workload = {"T=1024 E=2048" + affine},
          .benchmarks = {{"4096x4096", "T=4096 E=4096" + affine},
                         {"4096x4096", "T=4096 E=4096 dtype=bf16" + affine}}};
}

}  // namespace kernvet
