#include "properties/ops/grouped_matmul/op.h"

namespace kernvet {

Examples grouped_matmul_examples() {
  const std::string experts = "G=64 T=4096 K=512 N=384 groups=random backward=true";
  return {
      .fixture_fields = "G=3 T=7 K=9 N=5 backward=true",
      .fixtures = {{"plain", ""},
                   {"empty_groups", "G=6 groups=sparse"},
                   {"fp8", "fp8=true x_block=1,0 weight_block=2,4 d_out_block=1,0"},
                   {"fnuz",
                    "fp8=true x_format=e4m3fnuz weight_format=e4m3fnuz d_out_format=e5m2fnuz"}},
      .gradient_checks = {"G=4 T=6 K=5 N=3 groups=sparse"},
      .workload = {"G=8 T=512 K=256 N=384 groups=random backward=true"},
      .benchmarks = {{"64x4096x512x384", experts}, {"64x4096x512x384", experts + " dtype=bf16"}}};
}

}  // namespace kernvet
