#include "properties/ops/linear/op.h"

namespace kernvet {

Examples linear_examples() {
  return {.fixture_fields = "T=4 K=9 N=5 backward=true",
          .fixtures = {{"plain", ""},
                       {"bias", "B=2 T=3 bias=true"},
                       {"fp8", "fp8=true x_block=1,0 weight_block=2,4 d_out_block=1,0"},
                       {"fnuz",
                        "fp8=true x_format=e4m3fnuz weight_format=e4m3fnuz d_out_format=e5m2fnuz"}},
          .gradient_checks = {"B=2 T=3 K=5 N=4 bias=true"},
          .workload = {"T=512 K=576 N=768 backward=true"},
          .benchmarks = {{"512x576x1536", "T=512 K=576 N=1536 backward=true"},
                         {"512x576x1536", "T=512 K=576 N=1536 backward=true dtype=bf16"},
                         {"2048x2048x2048", "T=2048 K=2048 N=2048 backward=true"}}};
}

}  // namespace kernvet
