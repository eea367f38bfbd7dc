#include "properties/ops/swiglu/op.h"

namespace kernvet {

Examples swiglu_examples() {
  return {.fixture_fields = "T=3 F=17 backward=true",
          .fixtures = {{"plain", ""}, {"wide", "values=wide"}},
          .gradient_checks = {"T=4 F=5 values=wide"},
          .workload = {"T=1024 F=2048 backward=true"},
          .benchmarks = {{"4096x4096", "T=4096 F=4096 backward=true"},
                         {"4096x4096", "T=4096 F=4096 backward=true dtype=bf16"}}};
}

}  // namespace kernvet
