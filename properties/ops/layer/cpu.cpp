#include "optimized/cpu/ops/layer.h"
#include "properties/backends/cpu_passes.h"
#include "properties/ops/layer/op.h"

namespace kernvet {

CpuPasses layer_cpu_passes() {
  return {[](const Case& call, cpu::LayerWorkspace& saved) {
            cpu::layer_forward(layer_args(call), saved);
          },
          [](const Case& call, cpu::LayerWorkspace& saved) {
            cpu::layer_backward(layer_args(call), saved);
          }};
}

}  // namespace kernvet
