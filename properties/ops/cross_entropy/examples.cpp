#include "properties/ops/cross_entropy/op.h"

namespace kernvet {

Examples cross_entropy_examples() {
  return {.fixture_fields = "T=5 V=17 backward=true",
          .fixtures = {{"plain", ""},
                       {"ignored", "B=2 ignored=some ignore_index=3 reduction=sum"},
                       {"masked", "values=masked reduction=none out_dtype=f16"},
                       {"smoothed", "label_smoothing=0.1 softcap=4 z_loss=0.001"}},
          .gradient_checks = {"B=2 T=3 V=7 ignored=some label_smoothing=0.2 softcap=3 z_loss=0.01",
                              "T=3 V=5 reduction=none", "T=3 V=5 reduction=sum values=confident"},
          .workload = {"T=64 V=32000 backward=true"},
          .benchmarks = {{"256x32000", "T=256 V=32000 backward=true"},
                         {"256x32000", "T=256 V=32000 backward=true dtype=bf16"}}};
}

}  // namespace kernvet
