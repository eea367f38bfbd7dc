#include "properties/ops/rope/op.h"

namespace kernvet {

Examples rope_examples() {
  return {
      .fixture_fields = "H=2 S=4 D=8 backward=true",
      .fixtures = {{"plain", ""},
                   {"interleaved", "interleaved=true theta=500000 pos_offset=11 layout=bshd"},
                   {"partial", "rotary_dim=4 layout=thd"},
                   {"tables", "B=2 S=3 tables=f32 positions=9"},
                   {"yarn",
                    "inv_freq=yarn factor=4 original_length=2048 mscale=1.1386 pos_offset=30"}},
      .gradient_checks = {"B=2 H=2 S=3 D=7 rotary_dim=4 pos_offset=9",
                          "B=2 H=2 S=3 D=6 interleaved=true layout=thd positions=9 tables=f32",
                          "H=2 S=3 D=7 rotary_dim=6 inv_freq=random mscale=1.3 pos_offset=9"},
      .workload = {"H=16 S=1024 D=128 backward=true"},
      .benchmarks = {{"32x4096x128", "H=32 S=4096 D=128 layout=bshd backward=true"},
                     {"32x4096x128", "H=32 S=4096 D=128 layout=bshd backward=true dtype=bf16"}}};
}

}  // namespace kernvet
