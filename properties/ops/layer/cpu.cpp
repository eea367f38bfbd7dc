#include "optimized/cpu/ops/layer.h"
#include "properties/backends/cpu_passes.h"
#include "properties/ops/layer/op.h"

namespace kernvet {

CpuPasses layer_cpu_passes() {
  return {cpu_pass<layer_args, cpu::layer_forward>, cpu_pass<layer_args, cpu::layer_backward>};
}

}  // namespace kernvet
