#include "optimized/cpu/ops/rope.h"
#include "properties/backends/cpu_passes.h"
#include "properties/ops/rope/op.h"

namespace kernvet {

CpuPasses rope_cpu_passes() {
  return {cpu_pass<rope_args, cpu::rope_forward>, cpu_pass<rope_args, cpu::rope_backward>};
}

}  // namespace kernvet
