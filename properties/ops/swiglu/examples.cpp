#include "properties/ops/swiglu/op.h"

namespace kernvet {

Examples swiglu_examples() {
  return {
      .fixture_fields = "T=3 F=17 backward=true",
      .fixtures = {{"plain", ""},
                   {"wide", "values=wide"},
                   {"gelu", "activation=gelu"},
                   {"gelu_tanh", "activation=gelu_tanh"},
                   {"relu2", "activation=relu2"},
                   {"clamped", "values=wide alpha=1.702 limit=7 up_offset=1"}},
      .gradient_checks = {"T=4 F=5 values=wide", "T=4 F=5 activation=gelu",
                          "T=4 F=5 activation=gelu_tanh", "T=4 F=5 activation=relu2",
                          "T=4 F=9 alpha=1.702 limit=1 up_offset=1"},
      .workload = {"T=1024 F=2048 backward=true"},
      .benchmarks = {{"4096x4096", "T=4096 F=4096 backward=true"},
                     {"4096x4096", "T=4096 F=4096 backward=true dtype=bf16"},
                     {"gelu_4096x4096", "T=4096 F=4096 activation=gelu backward=true"},
                     {"gelu_tanh_4096x4096", "T=4096 F=4096 activation=gelu_tanh backward=true"}}};
}

}  // namespace kernvet
