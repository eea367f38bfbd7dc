#include "optimized/cpu/ops/rmsnorm.h"
#include "properties/backends/cpu_passes.h"
#include "properties/ops/rmsnorm/op.h"

namespace kernvet {

CpuPasses rmsnorm_cpu_passes() {
  return {cpu_pass<rmsnorm_args, cpu::rmsnorm_forward>,
          cpu_pass<rmsnorm_args, cpu::rmsnorm_backward>};
}

}  // namespace kernvet
