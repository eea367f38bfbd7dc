#include "properties/ops/rmsnorm/op.h"

namespace kernvet {

Examples rmsnorm_examples() {
  return {.fixture_fields = "T=3 E=17 backward=true",
          .fixtures = {{"plain", ""},
                       {"offset", "B=2 eps=0.001 gamma_offset=1 f32_gamma=true"},
                       {"scaled", "T=9 E=7 values=scaled"},
                       {"residual", "residual=true d_residual_out=true"}},
          .gradient_checks = {"B=2 T=3 E=7 gamma_offset=1 eps=0.1",
                              "T=3 E=7 residual=true d_residual_out=true"},
          .workload = {"T=1024 E=2048 backward=true"},
          .benchmarks = {
              {"4096x4096", "T=4096 E=4096 backward=true"},
              {"4096x4096", "T=4096 E=4096 backward=true dtype=bf16"},
              {"residual_4096x4096", "T=4096 E=4096 residual=true backward=true dtype=bf16"}}};
}

}  // namespace kernvet
