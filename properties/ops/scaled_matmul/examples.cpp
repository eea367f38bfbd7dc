#include "properties/ops/scaled_matmul/op.h"

namespace kernvet {

Examples scaled_matmul_examples() {
  return {.fixture_fields = "M=4 K=40 N=5",
          .fixtures = {{"plain", ""},
                       {"rows", "a_block=1,0 b_block=1,0 a_format=e5m2 alpha=0.75"},
                       {"blocks", "a_block=1,32 b_block=2,32 scales=spread"},
                       {"fnuz", "a_format=e4m3fnuz b_format=e5m2fnuz"},
                       {"mxfp4",
                        "K=64 a_format=e2m1 b_format=e2m1 a_block=1,32 b_block=1,32 scale_rule=mx"},
                       {"nvfp4",
                        "K=64 a_format=e2m1 b_format=e2m1 a_block=1,16 b_block=1,16 "
                        "scale_rule=nvfp4 a_global_scale=true b_global_scale=true"}},
          .workload = {"M=512 K=1024 N=768"},
          .benchmarks = {{"per_tensor_2048", "M=2048 K=2048 N=2048"},
                         {"blocks_2048", "M=2048 K=2048 N=2048 a_block=1,128 b_block=128,128"},
                         {"mxfp4_2048",
                          "M=2048 K=2048 N=2048 a_format=e2m1 b_format=e2m1 a_block=1,32 "
                          "b_block=1,32 scale_rule=mx"}}};
}

}  // namespace kernvet
