#include "properties/ops/quantize/op.h"

namespace kernvet {

Examples quantize_examples() {
  return {.fixture_fields = "R=4 C=40",
          .fixtures = {{"plain", ""},
                       {"rows", "block=1,0 format=e5m2"},
                       {"blocks", "block=2,16 format=e4m3fnuz scale_rule=pow2"},
                       {"mxfp8", "block=1,32 scale_rule=e8m0"},
                       {"given", "given_scale=true scales=small"},
                       {"overflow", "given_scale=true scales=small format=e5m2 saturate=false"},
                       {"delayed", "history=4 margin=1 format=e5m2fnuz"},
                       {"mxfp4", "C=64 format=e2m1 scale_rule=mx block=1,32"},
                       {"nvfp4", "C=64 format=e2m1 scale_rule=nvfp4 block=1,16"}},
          .workload = {"R=1024 C=2048"},
          .benchmarks = {{"per_tensor", "R=4096 C=4096"},
                         {"per_tensor", "R=4096 C=4096 dtype=bf16"},
                         {"per_row", "R=4096 C=4096 block=1,0"},
                         {"per_row", "R=4096 C=4096 block=1,0 dtype=bf16"},
                         {"mxfp8", "R=4096 C=4096 block=1,32 scale_rule=e8m0"},
                         {"mxfp8", "R=4096 C=4096 block=1,32 scale_rule=e8m0 dtype=bf16"},
                         {"mxfp4", "R=4096 C=4096 format=e2m1 scale_rule=mx dtype=bf16"},
                         {"nvfp4", "R=4096 C=4096 format=e2m1 scale_rule=nvfp4 dtype=bf16"}}};
}

}  // namespace kernvet
