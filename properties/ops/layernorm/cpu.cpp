#include "optimized/cpu/ops/layernorm.h"
#include "properties/backends/cpu_passes.h"
#include "properties/ops/layernorm/op.h"

namespace kernvet {

CpuPasses layernorm_cpu_passes() {
  return {cpu_pass<layernorm_args, cpu::layernorm_forward>,
          cpu_pass<layernorm_args, cpu::layernorm_backward>};
}

}  // namespace kernvet
