#include "optimized/cpu/ops/cross_entropy.h"
#include "properties/backends/cpu_passes.h"
#include "properties/ops/cross_entropy/op.h"

namespace kernvet {

CpuPasses cross_entropy_cpu_passes() {
  return {cpu_pass<cross_entropy_args, cpu::cross_entropy_forward>,
          cpu_pass<cross_entropy_args, cpu::cross_entropy_backward>};
}

}  // namespace kernvet
