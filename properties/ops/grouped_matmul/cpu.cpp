#include "optimized/cpu/ops/grouped_matmul.h"
#include "properties/backends/cpu_passes.h"
#include "properties/ops/grouped_matmul/op.h"

namespace kernvet {

CpuPasses grouped_matmul_cpu_passes() {
  return {cpu_pass<grouped_matmul_args, cpu::grouped_matmul_forward>,
          cpu_pass<grouped_matmul_args, cpu::grouped_matmul_backward>};
}

}  // namespace kernvet
