#include "optimized/cpu/ops/linear.h"
#include "properties/backends/cpu_passes.h"
#include "properties/ops/linear/op.h"

namespace kernvet {

CpuPasses linear_cpu_passes() {
  return {cpu_pass<linear_args, cpu::linear_forward>, cpu_pass<linear_args, cpu::linear_backward>};
}

}  // namespace kernvet
