#include "optimized/cpu/ops/scaled_matmul.h"
#include "properties/backends/cpu_passes.h"
#include "properties/ops/scaled_matmul/op.h"

namespace kernvet {

CpuPasses scaled_matmul_cpu_passes() { return {cpu_pass<scaled_matmul_args, cpu::scaled_matmul>}; }

}  // namespace kernvet
