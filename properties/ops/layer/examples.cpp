#include "properties/ops/layer/op.h"

namespace kernvet {

Examples layer_examples() {
  return {
      .fixture_fields = "T=3 E=8 D=4 F=6 num_heads=2 backward=true",
      .fixtures =
          {{"plain", "pairs=2"},
           {"stages",
            "pairs=1 pos_offset=3 num_kv_heads=1 eps=0.00001 biases=q+k+v+o+1+2 extras=true"}},
      .gradient_checks =
          {"B=2 T=3 E=5 D=4 F=3 pairs=2 pos_offset=2 num_heads=4 num_kv_heads=2 biases=q+k+v+o+1+2",
           "T=4 E=4 D=3 F=2 num_heads=2 split=true biases=q+1"},
      .workload = {"T=128 E=192 D=32 F=512 pairs=16 num_heads=6 num_kv_heads=2 backward=true"},
      .benchmarks = {
          {"1024x576",
           "T=1024 E=576 D=64 F=1536 pairs=32 num_heads=9 num_kv_heads=3 backward=true"}}};
}

}  // namespace kernvet
